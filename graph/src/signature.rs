//! The named entry points of SavedModels and TFLite models.

use luffer_hlo::{Result, invalid};

use crate::{Graph, Opening, TensorId, TensorType};

#[derive(Clone, Debug)]
pub struct Signature {
    pub name: String,
    /// Those of a SavedModel's graph that has it.
    pub tags: Vec<String>,
    pub inputs: Vec<(String, TensorType)>,
    pub outputs: Vec<(String, TensorType)>,
}

impl Opening<'_> {
    /// The position of the signature to read.
    pub(crate) fn choose(&self, names: &[&str]) -> Result<usize> {
        let wanted = self.signature.unwrap_or("serving_default");
        let is_only = self.signature.is_none() && (names.len() == 1 || self.takes_any && !names.is_empty());
        names.iter().position(|name| *name == wanted).or(is_only.then_some(0)).ok_or_else(|| match names {
            [] => invalid!("the model has no signatures"),
            _ => invalid!("no signature is named '{wanted}'; choose one of {} with --signature", names.join(", ")),
        })
    }
}

impl Graph {
    /// Gives the outputs, and the tensors that now have the names `inputs`, the signature's names and types.
    pub(crate) fn with_ports(mut self, signature: &Signature, inputs: &[String]) -> Result<Self> {
        let unusable = |key: &str| invalid!("input '{key}' is not a tensor of numbers");
        let find = |(name, (key, _)): (&String, &(String, _))| self.find(name).map_err(|_| unusable(key));
        self.inputs = inputs.iter().zip(&signature.inputs).map(find).collect::<Result<Vec<TensorId>>>()?;
        // Where an input and an output share a name, the input keeps it for `find`.
        let ports = self.outputs.iter().zip(&signature.outputs).chain(self.inputs.iter().zip(&signature.inputs));
        for (&id, (key, declared)) in ports {
            let tensor = &mut self.tensors[id.index()];
            (tensor.name, tensor.declared) = (key.as_str().into(), declared.clone());
            self.names.insert(tensor.name.clone(), id);
        }
        Ok(self)
    }
}
