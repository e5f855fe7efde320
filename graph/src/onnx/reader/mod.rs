//! Turns a model into a graph, node by node. Calls of the model's own functions are inlined.

mod functions;
mod names;

use std::sync::Arc;

use bytes::Bytes;
use luffer_hlo::{ElementType, Error, Result, Tensor, invalid, unsupported};
use prost::Message;
use rustc_hash::{FxHashMap, FxHashSet};

use super::external::ExternalFiles;
use super::ops::{constant_value, draws_random_numbers, seed};
use super::{NEWEST_OPSET, order, proto, tensor};
use crate::budget::Budget;
use crate::helpers::{product, random_key_op, sizes};
use crate::{Attribute, Graph, GraphBuilder, Kind, Node, Origin, Registry, TensorId, TensorType};

/// What each input, output and attribute takes from the budget when it is inlined.
const ENTRY_BYTES: usize = 128;

pub fn read(model: &proto::Model, files: ExternalFiles, budget: Budget, registry: &Registry) -> Result<Graph> {
    let graph = model.graph.as_ref().ok_or_else(|| invalid!("truncated, or not an ONNX model: it holds no graph"))?;
    let functions = model.functions.iter().map(|f| ((domain(&f.domain), &*f.name, &*f.overload), f)).collect();
    let mut reader = Reader {
        opsets: opsets(&model.opset_import),
        registry,
        files,
        budget,
        functions,
        levels: Vec::new(),
        scopes: Vec::new(),
        calls: Vec::new(),
    };
    reader.check_supported(graph)?;
    let (level, outputs) = reader.graph(graph, Level::new(Vec::new()), &[])?;
    let mut graph = level.builder.finish(outputs)?;
    graph.weight_files = reader.files.paths();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    graph.metadata = model.metadata_props.iter().map(|entry| (text(&entry.key), text(&entry.value))).collect();
    Ok(graph)
}

fn domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

/// Each domain's version.
type Opsets<'a> = FxHashMap<&'a str, i64>;

/// Of two imports of one domain, the highest counts.
fn opsets(imports: &[proto::Opset]) -> Opsets<'_> {
    let mut opsets = Opsets::default();
    for import in imports {
        let version = opsets.entry(domain(&import.domain)).or_insert(import.version);
        *version = import.version.max(*version);
    }
    opsets
}

/// A graph that is being built.
struct Level {
    builder: GraphBuilder,
    /// The enclosing graph's tensors that this one takes as its last inputs, in order.
    captures: Vec<TensorId>,
    /// What stands here for a tensor of the enclosing graph.
    local: FxHashMap<TensorId, TensorId>,
    /// The weights that are also inputs, and so only hold a default.
    defaults: FxHashSet<TensorId>,
}

/// What a subgraph's input takes over from the tensor that it is given.
#[derive(Clone, Copy, Default)]
struct Marks {
    is_half: bool,
    kind: Kind,
}

impl Level {
    fn new(captures: Vec<TensorId>) -> Self {
        let builder = GraphBuilder::marking_halves();
        Self { builder, captures, local: FxHashMap::default(), defaults: FxHashSet::default() }
    }

    fn marks(&self, id: TensorId) -> Marks {
        let tensor = self.builder.so_far().tensor(id);
        Marks { is_half: tensor.is_half, kind: tensor.kind }
    }

    fn mark(&mut self, id: TensorId, marks: Marks) {
        self.builder.mark_half(id, marks.is_half);
        self.builder.mark_kind(id, marks.kind);
    }

    /// Adds the input that stands for a tensor of the enclosing graph.
    fn captured_input(&mut self, marks: Marks) -> Result<TensorId> {
        let id = self.builder.input("", TensorType::default())?;
        self.mark(id, marks);
        Ok(id)
    }

    /// A weight whose value the reader may rely on.
    fn fixed_weight(&self, id: TensorId) -> Option<&Tensor> {
        self.builder.so_far().weight(id).filter(|_| !self.defaults.contains(&id))
    }
}

/// A tensor, and the position in `levels` of its graph.
type Binding = (usize, TensorId);

/// The names of one graph or function body.
#[derive(Default)]
struct Scope<'a> {
    /// `None` is a function's input that the call left out.
    names: FxHashMap<&'a str, Option<Binding>>,
    /// A function's body sees no names but its own, and they do not show in the graph.
    is_function: bool,
    /// The inner tensors that the graph declares as f16. Nothing else tells that of the outputs of users' ops.
    halves: FxHashSet<&'a str>,
}

/// A call that is being inlined.
struct Call<'a> {
    name: Arc<str>,
    opsets: Opsets<'a>,
    attributes: Named<'a>,
}

/// Attributes by name. Within a function, a value may be the call's, which has a name of its own.
type Named<'a> = Vec<(&'a str, &'a proto::Attribute)>;

struct Reader<'a> {
    opsets: Opsets<'a>,
    registry: &'a Registry,
    files: ExternalFiles,
    budget: Budget,
    functions: FxHashMap<(&'a str, &'a str, &'a str), &'a proto::Function>,
    /// Each of these stacks has its innermost entry last.
    levels: Vec<Level>,
    scopes: Vec<Scope<'a>>,
    calls: Vec<Call<'a>>,
}

impl<'a> Reader<'a> {
    fn level(&mut self) -> &mut Level {
        self.levels.last_mut().expect("a graph is being read")
    }

    fn builder(&mut self) -> &mut GraphBuilder {
        &mut self.level().builder
    }

    /// Reads a graph into a level that already has its list of `captures`, and gives its outputs.
    ///
    /// A subgraph need not declare its inputs' types. Its last ones have those of its node's, which `given` describes.
    fn graph(&mut self, graph: &'a proto::Graph, level: Level, given: &[Marks]) -> Result<(Level, Vec<TensorId>)> {
        let ports = graph.input.len() + graph.output.len();
        self.spend_if_inlined(|| ENTRY_BYTES * (ports + graph.weight_names().count()))?;
        self.levels.push(level);
        let is_f16 = |info: &&proto::ValueInfo| {
            tensor::declared_type(&info.declared).is_ok_and(|declared| declared.element == Some(ElementType::F16))
        };
        let declared = graph.value_info.iter().chain(&graph.output).filter(is_f16).map(|info| &*info.name);
        self.scopes.push(Scope { halves: declared.collect(), ..Scope::default() });
        // An input with an initializer is a weight, which a caller may still feed by its name.
        let weights: FxHashSet<_> = graph.weight_names().collect();
        let (defaults, inputs): (Vec<_>, Vec<_>) = graph.input.iter().partition(|input| weights.contains(&*input.name));
        for input in inputs {
            let declared = declared_type("input", input)?;
            let id = self.builder().input(&input.name, declared)?;
            self.bind(&input.name, id)?;
        }
        for (id, &marks) in self.builder().so_far().inputs().to_vec().into_iter().rev().zip(given.iter().rev()) {
            self.level().mark(id, marks);
        }
        if let [.., enclosing, level] = &mut self.levels[..] {
            for outer in level.captures.clone() {
                let inner = level.captured_input(enclosing.marks(outer))?;
                level.local.insert(outer, inner);
            }
        }
        let at_weight = |name: &str, error: Error| error.at(format_args!("weight '{name}'"));
        let may_be_fed: FxHashSet<_> = defaults.iter().map(|input| &*input.name).collect();
        for weight in &graph.initializer {
            self.initializer(weight, may_be_fed.contains(&*weight.name))
                .map_err(|error| at_weight(&weight.name, error))?;
        }
        for weight in &graph.sparse_initializer {
            let value = self.sparse(weight).map_err(|error| at_weight(&weight.values.name, error))?;
            self.weight(&weight.values.name, value)?;
        }
        for input in defaults {
            let id = self.resolve(&input.name)?;
            self.level().defaults.extend(id);
        }
        self.nodes(&graph.node)?;
        let mut outputs = Vec::new();
        for output in &graph.output {
            let id = self.require(&output.name)?;
            let declared = declared_type("output", output)?;
            if !matches!(self.builder().so_far().tensor(id).origin, Origin::Input) {
                self.builder().declare(id, declared)?;
            }
            outputs.push(id);
        }
        self.scopes.pop();
        Ok((self.levels.pop().expect("it was pushed above"), outputs))
    }

    fn nodes(&mut self, nodes: &'a [proto::Node]) -> Result<()> {
        for node in order::sorted(nodes) {
            let own = own_name(node);
            let name: Arc<str> =
                self.calls.last().map_or_else(|| own.into(), |call| format!("{}/{own}", call.name).into());
            let entries = node.input.len() + node.output.len() + node.attribute.len();
            self.spend_if_inlined(|| name.len() + node.encoded_len() + ENTRY_BYTES * entries)?;
            let added = match self.callee(node) {
                Some(function) => self.inline(node, name.clone(), function),
                None => self.node(node, name.clone()),
            };
            added.map_err(|error| blame(node, &name, error))?;
        }
        Ok(())
    }

    fn node(&mut self, proto: &'a proto::Node, name: Arc<str>) -> Result<()> {
        let mut node = Node::new(self.registry.find(domain(&proto.domain), &proto.op_type)?, name, []);
        node.version = self.version(domain(&proto.domain))?;
        node.inputs = proto.input.iter().map(|input| self.resolve(input)).collect::<Result<_>>()?;
        let mut subgraphs = Vec::new();
        for (name, attribute) in self.attributes(proto) {
            match &attribute.graph {
                // Before opset 6, this hint said which inputs an op may overwrite.
                None if name == "consumed_inputs" && node.version < 6 => {}
                Some(graph) => subgraphs.push((name, &**graph)),
                None => {
                    let value =
                        self.attribute(attribute).map_err(|error| error.at(format_args!("attribute '{name}'")))?;
                    node.attributes.push((name.into(), value));
                }
            }
        }
        self.attach_subgraphs(&mut node, &subgraphs)?;

        if let ("", "Constant", [output]) = (&*node.op.domain, &*node.op.name, &proto.output[..]) {
            let attrs = node.attrs();
            let value = constant_value(&attrs)?;
            attrs.check_all_read()?;
            return self.weight(output, value);
        }
        if draws_random_numbers(&node, |id| self.level().fixed_weight(id).cloned()) {
            let source = Node::new(random_key_op(seed(&node.attrs())?), format!("{}/key", node.name), []);
            let source = self.builder().add(source, &[""])?;
            node.inputs.push(Some(self.builder().so_far().node(source).outputs[0]));
            node.captures += 1;
        }
        // Last outputs without a name are left out, but `Split` gives a part to each.
        let is_used = |name: &String| !name.is_empty() || node.op.name == "Split";
        let used = proto.output.iter().rposition(is_used).map_or(0, |last| last + 1);
        self.add(node, &proto.output[..used])
    }

    fn add(&mut self, node: Node, outputs: &'a [String]) -> Result<()> {
        let names: Vec<_> = outputs.iter().map(|name| self.public(name)).collect();
        let is_users = node.op.half_rule.is_none();
        for (name, id) in outputs.iter().zip(self.builder().expand(node, &names)?) {
            let is_half = is_users && self.scopes.last().is_some_and(|scope| scope.halves.contains(&**name));
            self.builder().mark_half(id, is_half);
            self.bind(name, id)?;
        }
        Ok(())
    }

    /// Reads a node's subgraphs. Each takes all that any of them captures.
    fn attach_subgraphs(&mut self, node: &mut Node, subgraphs: &[(&str, &'a proto::Graph)]) -> Result<()> {
        let (mut captures, mut unfinished) = (Vec::new(), Vec::new());
        for &(name, graph) in subgraphs {
            let given = node.inputs.iter().map(|id| id.map(|id| self.level().marks(id)).unwrap_or_default());
            let given: Vec<_> = given.collect();
            let (level, outputs) = self.graph(graph, Level::new(captures), &given)?;
            captures = level.captures.clone();
            unfinished.push((name, level, outputs));
        }
        for (name, mut level, outputs) in unfinished {
            for _ in level.captures.len()..captures.len() {
                level.builder.input("", TensorType::default())?;
            }
            node.attributes.push((name.into(), Arc::new(level.builder.finish(outputs)?).into()));
        }
        node.captures = captures.len();
        node.inputs.extend(captures.into_iter().map(Some));
        Ok(())
    }

    fn version(&self, domain: &str) -> Result<u32> {
        let own = self.calls.last().and_then(|call| call.opsets.get(domain));
        match own.or_else(|| self.opsets.get(domain)) {
            Some(&version) if domain.is_empty() && version > NEWEST_OPSET.into() => {
                Err(unsupported!("expected opset {NEWEST_OPSET} or older, found {version}"))
            }
            Some(&version) => u32::try_from(version).map_err(|_| invalid!("{version} is not an opset")),
            None if domain.is_empty() => {
                Err(invalid!("the model is truncated, or imports no opset of the default domain"))
            }
            None => Ok(Node::LATEST_VERSION),
        }
    }

    fn attribute(&mut self, attribute: &proto::Attribute) -> Result<Attribute> {
        use proto::Attribute as Proto;
        // Raw bytes are shared, and a packed integer grows to eight bytes.
        let is_raw = attribute.tensor.as_ref().is_some_and(|tensor| tensor.raw_data.is_some());
        self.spend_if_inlined(|| attribute.encoded_len() * if is_raw { 1 } else { 8 })?;
        let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
        Ok(match attribute {
            Proto { tensor: Some(dense), .. } => tensor::dense(dense, &mut self.files)?.into(),
            Proto { sparse_tensor: Some(sparse), .. } => self.sparse(sparse)?.into(),
            Proto { declared: Some(declared), .. } => tensor::declared_type(declared)?.into(),
            Proto { floats, .. } if !floats.is_empty() => floats.clone().into(),
            Proto { strings, .. } if !strings.is_empty() => Attribute::Strings(strings.iter().map(text).collect()),
            Proto { ints, kind, .. } if !ints.is_empty() || Proto::LISTS.contains(kind) => ints.clone().into(),
            Proto { kind: Proto::FLOAT, float, .. } | Proto { kind: 0, float: float @ Some(_), .. } => {
                float.unwrap_or(0.0).into()
            }
            Proto { kind: Proto::INT, int, .. } | Proto { kind: 0, int: int @ Some(_), .. } => int.unwrap_or(0).into(),
            Proto { kind: Proto::STRING | 0, string, .. } => string.as_ref().map(text).unwrap_or_default().into(),
            Proto { kind, .. } => return Err(unsupported!("attributes of type {kind} are not supported")),
        })
    }

    fn sparse(&mut self, sparse: &proto::SparseTensor) -> Result<Tensor> {
        let element = tensor::element_type(sparse.values.data_type.into())?;
        self.budget.spend(product(&sizes(&sparse.dims)?).saturating_mul(element.bytes()))?;
        tensor::sparse(sparse, &mut self.files)
    }
}

/// A node without a name goes by its first output's.
fn own_name(node: &proto::Node) -> &str {
    std::iter::once(&node.name).chain(&node.output).find(|name| !name.is_empty()).unwrap_or(&node.op_type)
}

fn blame(node: &proto::Node, name: &str, error: Error) -> Error {
    error.at(format_args!("node '{name}' ({})", node.op_type))
}

fn declared_type(role: &str, info: &proto::ValueInfo) -> Result<TensorType> {
    tensor::declared_type(&info.declared).map_err(|error| error.at(format_args!("{role} '{}'", info.name)))
}
