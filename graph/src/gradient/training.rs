//! Losses, and the updates that make a graph a training step.

use std::sync::Arc;

use luffer_hlo::{Dims, ElementType, Result, Tensor, Value, ensure, invalid};

use super::nodes::op;
use crate::helpers::{log_softmax, sum, take_along, widen};
use crate::{Context, GraphBuilder, Node, OpDefinition, Origin, TensorId, TensorType};

/// What the names of an optimizer's own variables start with.
pub const STATE_PREFIX: &str = "train:";

/// How an output is compared with a target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// The mean of the squared differences.
    SquaredError,
    /// The mean of `-log softmax(output)[target]`. The classes are the last dimension, and the target is i64.
    CrossEntropy,
    /// The sum of `output * target`. With any loss's own gradient as the target, it has that loss's gradients.
    Product,
}

/// How a step follows the gradient.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Optimizer {
    /// Plain gradient descent.
    Sgd,
    /// Kingma and Ba's, with decay rates of 0.9 and 0.999 and an ε of 1e-8.
    Adam,
}

macro_rules! spelled {
    ($name:ident $what:literal { $($variant:ident $text:literal),* }) => {
        impl $name {
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            #[doc(hidden)]
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text),* }
            }
        }

        impl std::str::FromStr for $name {
            type Err = luffer_hlo::Error;

            fn from_str(text: &str) -> Result<Self> {
                let unknown = || invalid!("expected {} ({}), found '{text}'", $what, [$($text),*].join(", "));
                Self::ALL.iter().copied().find(|choice| choice.name() == text).ok_or_else(unknown)
            }
        }
    };
}

spelled!(Loss "a loss" { SquaredError "squared-error", CrossEntropy "cross-entropy", Product "product" });
spelled!(Optimizer "an optimizer" { Sgd "sgd", Adam "adam" });

impl GraphBuilder {
    /// Adds the input `target` and the scalar `loss`. A name that is taken gets the prefix `train:`.
    pub fn loss(&mut self, loss: Loss, output: TensorId) -> Result<TensorId> {
        let TensorType { element, mut dims, .. } = self.so_far().tensor(output).declared.clone();
        let has_classes = loss == Loss::CrossEntropy;
        dims = dims.map(|dims| dims[..dims.len().saturating_sub(has_classes.into())].into());
        let element = if has_classes { Some(ElementType::I64) } else { element };
        let prefix = |name| if self.find(name).is_some() { STATE_PREFIX } else { "" };
        let [target, name] = ["target", "loss"].map(|name| format!("{}{name}", prefix(name)));
        let target = self.input(&target, TensorType { element, dims, ..TensorType::default() })?;
        self.apply(Node::new(Arc::new(op("Loss", move |cx| lower_loss(cx, loss))), name, [output, target]))
    }

    /// Turns a weight into a variable. A half becomes f32, since small updates would be lost on it.
    pub fn make_variable(&mut self, id: TensorId) -> Result<()> {
        let tensor = self.tensor_mut(id);
        let (Origin::Weight(value) | Origin::Variable(value)) = &tensor.origin else {
            return Err(invalid!("expected '{}' to be a weight or a variable", tensor.name));
        };
        let value = if tensor.is_half { value.convert(ElementType::F32)? } else { value.clone() };
        (tensor.declared, tensor.origin) = (value.shape().into(), Origin::Variable(value));
        Ok(())
    }

    /// Adds the update of each variable by its gradient. It gives `train:step`, the count of steps, which waits for them.
    pub fn descend(&mut self, optimizer: Optimizer, rate: f32, gradients: &[(TensorId, TensorId)]) -> Result<TensorId> {
        let rate = self.variable(&format!("{STATE_PREFIX}rate"), Tensor::scalar(rate))?;
        let count = self.variable(&format!("{STATE_PREFIX}count"), Tensor::scalar(0_i64))?;
        let mut updates = Vec::new();
        for &(variable, gradient) in gradients {
            let name = self.so_far().tensor(variable).name.clone();
            let mut inputs = vec![variable, rate, gradient];
            if optimizer == Optimizer::Adam {
                inputs[2] = self.moment(variable, gradient, 1)?;
                inputs.extend([self.moment(variable, gradient, 2)?, count]);
            }
            let node = Node::new(writing(op("Descend", descend)), format!("{STATE_PREFIX}update:{name}"), inputs);
            updates.push(self.add(node, &[""; 0])?);
        }
        let increment = op("CountStep", |cx| Ok([(cx.term(cx.input(0)?) + 1).value()?; 2]));
        let node = Node::new(writing(increment), format!("{STATE_PREFIX}step"), [count]);
        self.apply(Node { control_inputs: updates, ..node })
    }

    /// Adds a variable for the running mean of the gradient's first or second power, and gives its new value.
    fn moment(&mut self, variable: TensorId, gradient: TensorId, power: usize) -> Result<TensorId> {
        let tensor = self.so_far().tensor(variable);
        let name = format!("{STATE_PREFIX}moment{power}:{}", tensor.name);
        let Origin::Variable(value) = &tensor.origin else { return Err(invalid!("'{}' is no variable", tensor.name)) };
        ensure!(value.element().is_float(), "Adam needs floats, and '{}' is {}", tensor.name, value.shape());
        let element = if value.element().is_narrow_float() { ElementType::F32 } else { value.element() };
        let zeros = Tensor::from_vec(value.dims(), vec![0.0_f32; value.shape().count()])?.convert(element)?;
        let moment = self.variable(&name, zeros)?;
        let decay = op("Moment", move |cx| {
            let (mean, g) = (cx.term(cx.input(0)?), cx.term(cx.input(1)?).convert(element));
            Ok([(mean + (if power == 1 { g } else { g * g } - mean) * (1.0 - DECAY_RATES[power - 1])).value()?; 2])
        });
        self.unnamed(Node::new(writing(decay), name, [moment, gradient]))
    }
}

const DECAY_RATES: [f64; 2] = [0.9, 0.999];

fn writing(mut op: OpDefinition) -> Arc<OpDefinition> {
    op.writes_variable = true;
    Arc::new(op)
}

/// Takes the variable, the rate, and its gradient or else Adam's two moments and the count of steps so far.
fn descend(cx: &Context) -> Result<Value> {
    let variable = cx.term(widen(cx, cx.input(0)?)?);
    let input = |index| cx.input(index).map(|x| cx.term(x).convert(variable.element()));
    let mut direction = input(2)?;
    if cx.has_input(3) {
        // The moments start from zero, which biases them.
        let steps = input(4)? + 1.0;
        let [first, second] = DECAY_RATES.map(|rate| -(steps * rate.ln()).expm1());
        direction = direction / first / ((input(3)? / second).sqrt() + 1e-8);
    }
    (variable - direction * input(1)?).convert(cx.input_element(0)?).value()
}

fn lower_loss(cx: &Context, loss: Loss) -> Result<Value> {
    let output = widen(cx, cx.input(0)?)?;
    let target = cx.input(1)?;
    let mut sizes = cx.sizes(output);
    if loss == Loss::CrossEntropy {
        sizes.pop().ok_or_else(|| invalid!("expected scores for classes, found a scalar"))?;
    }
    let given = cx.sizes(target);
    let fits = given.len() == sizes.len() && given.iter().zip(&sizes).all(|(x, y)| cx.require_equal(x, y));
    ensure!(fits, "expected a target of sizes {sizes:?}, found {given:?}");
    let wide = || cx.term(target).convert(cx.element(output));
    let terms = match loss {
        Loss::SquaredError => (cx.term(output) - wide()).then(|b, error| b.mul(error, error)),
        Loss::Product => cx.term(output) * wide(),
        Loss::CrossEntropy => {
            cx.check_indices(1, &luffer_hlo::bounds::Bounds::new(&cx.sizes(output)[sizes.len()..]))?;
            let column = cx.reshape_sized(target, &[&sizes[..], &[1.into()]].concat())?;
            -cx.term(take_along(cx, log_softmax(cx, output, &[sizes.len()])?, column, sizes.len())?)
        }
    };
    let total = terms.then(|b, terms| sum(b, terms, &(0..b.rank(terms)).collect::<Dims>()));
    let count = cx.term(cx.size(sizes.iter().product::<luffer_hlo::Size>())?).convert(total.element());
    if loss == Loss::Product { total } else { total / count }.value()
}
