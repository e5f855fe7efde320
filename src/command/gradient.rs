//! The options that add gradients to a model.

use luffer::{GradientOptions, Loss, Model, Optimizer, Result, Service};

use crate::command::parse;

#[derive(clap::Args, Clone)]
pub struct GradientArgs {
    /// Add the outputs grad:NAME, the gradients of this tensor's sum
    #[arg(long, value_name = "OUTPUT", requires = "wrt")]
    gradient_of: Option<String>,
    /// The inputs and weights to take the gradient for; * stands for any text
    #[arg(long, value_name = "NAME", num_args = 1.., requires = "gradient_of")]
    wrt: Vec<String>,
    /// Compare OUTPUT with a new input `target`, and take the gradients of the new output `loss`
    #[arg(long, requires = "gradient_of", value_parser = parse::choice(Loss::ALL, Loss::name))]
    loss: Option<Loss>,
    /// Make a training step, which updates the weights in place
    #[arg(long, requires = "gradient_of", value_parser = parse::choice(Optimizer::ALL, Optimizer::name))]
    optimizer: Option<Optimizer>,
    /// The optimizer's
    #[arg(long, value_name = "RATE", requires = "optimizer", default_value_t = 0.001)]
    learning_rate: f32,
}

impl GradientArgs {
    pub fn apply(&self, service: &Service, model: Model) -> Result<Model> {
        let Some(of) = &self.gradient_of else { return Ok(model) };
        let mut options = GradientOptions::new(of, &self.wrt);
        options.loss = self.loss;
        options.optimizer = self.optimizer.map(|optimizer| (optimizer, self.learning_rate));
        service.differentiate(&model, &options)
    }
}
