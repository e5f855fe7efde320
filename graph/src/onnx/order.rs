//! Sorting nodes. The format asks for them in order, but converters that append nodes leave them out of it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::proto::{Graph, Node};

/// The nodes with each after those that it reads from, and otherwise as given. On a cycle, one comes too early.
pub fn sorted(nodes: &[Node]) -> Vec<&Node> {
    let named_outputs = |position: usize| nodes[position].output.iter().map(move |name| (name.as_str(), position));
    let mut producers: FxHashMap<&str, usize> = (0..nodes.len()).flat_map(named_outputs).collect();
    producers.remove("");

    enum Visit {
        Enter(usize),
        Leave(usize),
    }
    let (mut order, mut entered) = (Vec::with_capacity(nodes.len()), vec![false; nodes.len()]);
    let mut pending: Vec<_> = (0..nodes.len()).rev().map(Visit::Enter).collect();
    while let Some(visit) = pending.pop() {
        match visit {
            Visit::Leave(position) => order.push(&nodes[position]),
            Visit::Enter(position) if entered[position] => {}
            Visit::Enter(position) => {
                entered[position] = true;
                pending.push(Visit::Leave(position));
                let sources = reads(&nodes[position]).filter_map(|name| producers.get(name).copied());
                pending.extend(sources.map(Visit::Enter));
            }
        }
    }
    order
}

fn reads(node: &Node) -> impl Iterator<Item = &str> {
    node.input.iter().map(String::as_str).chain(node.subgraphs().flat_map(free_names))
}

/// The names that a subgraph takes from the graphs around it.
fn free_names(graph: &Graph) -> Vec<&str> {
    let computed = graph.node.iter().flat_map(|node| &node.output);
    let named = graph.input.iter().map(|input| &input.name).chain(computed).map(String::as_str);
    let own: FxHashSet<&str> = named.chain(graph.weight_names()).collect();
    let read = graph.node.iter().flat_map(reads).chain(graph.output.iter().map(|output| output.name.as_str()));
    read.filter(|name| !own.contains(name)).collect()
}
