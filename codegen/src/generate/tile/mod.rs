//! How a nest runs: which axis fills the vectors, how many copies of its body make a tile, and the order of its loops.

mod product;
mod streams;
mod vector;

use luffer_hlo::ElementType;

use crate::Target;
use crate::loops::{Access, AxisSet, Expr, Nest, Node, Role, Store};

/// The longest axis that is unrolled only because it is short.
const SHORT: usize = 4;
/// Roughly the most instructions in an unrolled body.
const BODY_COST: usize = 400;
/// Roughly the instructions of a chain that fills a processor's queue.
const LONG_CHAIN: usize = 20;
/// Steps of at most this many elements between lanes are loaded whole, and shuffled.
pub const SHUFFLED_STRIDE: i64 = 12;
/// A copy of the body is named by six bits for each unrolled axis.
const MAX_UNROLLED_AXES: usize = 10;

pub struct Tile {
    pub vector: Option<usize>,
    /// The copies of the body along each axis. Along a folded axis they run in turn, unless it is the partial one.
    pub unroll: Vec<usize>,
    /// A folded axis along which each copy, and each lane, keeps a sum of its own.
    pub partial: Option<usize>,
    /// The parallel axes, outermost first.
    pub order: Vec<usize>,
    /// An axis with as many copies as there are lanes. Loads that are dense along it are transposed in registers.
    pub transposed: Option<usize>,
    /// How many copies advance side by side after the fold, and within it.
    pub strands: usize,
    pub folded_strands: usize,
    pub passes: Option<Passes>,
}

/// The fold takes `steps` at a time, across each of `strips` parts of the vector axis. See [`super::passes`].
#[derive(Clone, Copy)]
pub struct Passes {
    pub steps: usize,
    pub strips: usize,
    /// Whether each pass is a run of a compensated sum, which has twice the accumulators.
    pub is_compensated: bool,
}

impl Passes {
    /// The most that the accumulators of a strip take.
    pub const MAX_BYTES: usize = 48 << 10;
}

impl Tile {
    pub fn of_one_point(nest: &Nest) -> Self {
        Self {
            vector: None,
            unroll: vec![1; nest.axes.len()],
            partial: None,
            order: nest.axes_with(Role::Parallel).collect(),
            transposed: None,
            strands: 1,
            folded_strands: 1,
            passes: None,
        }
    }

    /// The points along an axis that one tile covers.
    pub fn step(&self, axis: usize, lanes: usize) -> usize {
        self.unroll[axis] * if self.vector == Some(axis) { lanes } else { 1 }
    }

    fn copies(&self) -> usize {
        self.unroll.iter().product()
    }

    /// The bytes that the accumulators of all tiles along some axes take.
    pub fn kept_bytes(&self, nest: &Nest, axes: &[usize], lanes: usize) -> usize {
        let tiles: usize = axes.iter().map(|&axis| nest.axes[axis].extent.div_ceil(self.step(axis, lanes))).product();
        let copies = self.copies() << usize::from(self.passes.is_some_and(|passes| passes.is_compensated));
        tiles * copies * lanes * nest.accumulator_elements().map(ElementType::bytes).sum::<usize>()
    }
}

fn has(axes: AxisSet, axis: usize) -> bool {
    axes >> axis & 1 == 1
}

/// Whether a vector of the type is of 32-bit lanes.
pub fn can_shuffle(element: ElementType) -> bool {
    element.bytes() <= 4 && element != ElementType::Bool
}

/// Whether a nest has so few points that scalars are done sooner than a vector, and can stay in registers.
pub fn is_tiny(nest: &Nest) -> bool {
    nest.points(AxisSet::MAX) <= SHORT
}

/// The short axis that fills the gaps between a store's lanes, if `vector` fills the vectors.
pub fn interleaved_axis(nest: &Nest, store: &Store, vector: usize) -> Option<usize> {
    let ways = nest.stride(&store.to.at, vector).filter(|ways| (2..=SHORT as i64).contains(ways))?;
    let fills = |&axis: &usize| nest.axes[axis].extent as i64 == ways && nest.stride(&store.to.at, axis) == Some(1);
    nest.axes_with(Role::Parallel).find(fills).filter(|_| !store.stepwise && nest[store.value].element.bytes() == 4)
}

/// The tile for a nest, which may be given other axes to suit it.
pub fn choose(nest: Nest, target: Target) -> (Nest, Tile) {
    let chooser = Chooser::new(&nest, target);
    match chooser.rows_to_flatten() {
        Some(rows) => choose(nest.flattened(&rows), target),
        None => {
            let tile = chooser.tile();
            (nest, tile)
        }
    }
}

struct Chooser<'a> {
    nest: &'a Nest,
    target: Target,
    folded: AxisSet,
    vector: Option<usize>,
}

impl<'a> Chooser<'a> {
    fn new(nest: &'a Nest, target: Target) -> Self {
        let mut this = Self { nest, target, folded: nest.axis_set(Role::Folded), vector: None };
        // Of equals, the first wins: scalars, then the innermost axis.
        let axes = nest.axes_with(Role::Parallel).rev().chain(nest.axes_with(Role::Folded).rev());
        let is_scalar = is_tiny(nest) && this.body_cost(0) <= BODY_COST / 4;
        let candidates = axes.filter(|&axis| !is_scalar && this.can_fill_vectors(axis)).map(Some);
        this.vector = [None].into_iter().chain(candidates).min_by_key(|&vector| this.cost(vector)).flatten();
        this
    }

    fn extent(&self, axis: usize) -> usize {
        self.nest.axes[axis].extent
    }

    fn stores_stepwise(&self) -> bool {
        self.nest.stores.iter().any(|store| store.stepwise)
    }

    /// The instructions of one copy of the nodes that vary along any of the axes; along any at all, if none is given.
    fn body_cost(&self, any_of: AxisSet) -> usize {
        let nodes =
            self.nest.nodes.iter().filter(|node| if any_of == 0 { node.axes != 0 } else { node.axes & any_of != 0 });
        nodes.map(|node| self.nest.cost(node)).sum::<usize>().max(1)
    }

    /// How many vectors the registers hold.
    fn registers(&self) -> usize {
        let is_wide = self.nest.accumulator_elements().any(|element| element.bytes() == 8);
        self.target.vector_registers() >> usize::from(is_wide)
    }

    /// The copies along the vector axis, at most `most`, that waste the fewest lanes.
    fn columns(&self, most: usize) -> usize {
        let Some(axis) = self.vector else { return 1 };
        let vectors = self.extent(axis).div_ceil(self.target.lanes());
        let time = |count: usize| vectors.div_ceil(count) * (4 * count + 1);
        (1..=most.clamp(1, vectors)).min_by_key(|&count| time(count)).unwrap_or(1)
    }

    /// How many copies of the nodes that `is_counted` picks should advance side by side.
    fn strands(&self, is_counted: impl Fn(&Node) -> bool) -> usize {
        let Some(vector) = self.vector else { return 1 };
        let nodes = self.nest.nodes.iter().filter(|node| has(node.axes, vector) && is_counted(node));
        let cost: usize =
            nodes.filter(|node| matches!(node.expr, Expr::Apply(..))).map(|node| self.nest.cost(node)).sum();
        // Only long loops repay much code.
        let room = if self.nest.points(AxisSet::MAX) >= 4096 { 1000 } else { BODY_COST };
        if cost < LONG_CHAIN { 1 } else { (room / cost).clamp(1, SHORT) }
    }

    fn tile(&self) -> Tile {
        let nest = self.nest;
        let partial = self.vector.filter(|&axis| has(self.folded, axis));
        let transposed = nest.loads().find_map(|(access, node)| self.transposable(access, node, self.vector?));
        let (strands, folded_strands) = match self.stores_stepwise() {
            true => (1, 1),
            false => {
                (self.strands(|node| node.axes & self.folded == 0), self.strands(|node| node.axes & self.folded != 0))
            }
        };
        let mut tile = Tile { vector: self.vector, partial, strands, folded_strands, ..Tile::of_one_point(nest) };
        let interleaved = nest.stores.iter().find_map(|store| interleaved_axis(nest, store, self.vector?));
        match interleaved {
            Some(axis) => tile.unroll[axis] = self.extent(axis),
            None => tile.transposed = transposed,
        }
        match self.rows().last() {
            _ if interleaved.is_some() => {}
            Some(&row) => self.tile_product(&mut tile, row),
            None if self.folded != 0 => self.tile_fold(&mut tile),
            None => self.tile_map(&mut tile),
        }
        if self.run_in_passes(&mut tile).is_some() {
            return tile;
        }
        tile.transposed.into_iter().for_each(|axis| tile.unroll[axis] = self.target.lanes());
        // A tile with too few sums to hide their latency splits them.
        let splits = (SHORT / tile.copies()).min(32 / self.body_cost(self.folded));
        if let Some(axis) = nest.axes_with(Role::Folded).next_back().filter(|&axis| self.extent(axis) >= 4 * SHORT)
            && nest.combiner.is_some()
            && partial.is_none()
            && splits > 1
        {
            (tile.partial, tile.unroll[axis]) = (Some(axis), splits);
        }
        // Short folds need no loop.
        for axis in nest.axes_with(Role::Folded).rev().filter(|&axis| Some(axis) != partial) {
            self.unroll_whole(&mut tile, axis, 2 * SHORT, BODY_COST / 2 / self.body_cost(self.folded));
        }
        self.unroll_steps(&mut tile);
        tile
    }

    /// Unrolls a whole axis, if it is short and the tile then has at most `copies`.
    fn unroll_whole(&self, tile: &mut Tile, axis: usize, longest: usize, copies: usize) {
        let has_room = tile.unroll.iter().filter(|&&count| count > 1).count() < MAX_UNROLLED_AXES - 1;
        if self.extent(axis) <= longest
            && tile.unroll[axis] == 1
            && tile.copies() * self.extent(axis) <= copies
            && has_room
        {
            tile.unroll[axis] = self.extent(axis);
        }
    }

    fn other_axes(&self) -> impl Iterator<Item = usize> {
        self.nest.axes_with(Role::Parallel).rev().filter(|&axis| Some(axis) != self.vector)
    }

    /// Enough sums in flight to hide the latency of each.
    fn tile_fold(&self, tile: &mut Tile) {
        let room =
            (self.registers() / 2 / self.nest.accumulators.len().max(1)).min(BODY_COST / self.body_cost(0)).max(1);
        let sums = if tile.transposed.is_some() { 1 } else { 32 / self.body_cost(self.folded) };
        let wanted = sums.max(tile.strands).max(tile.folded_strands).min(8).min(room);
        // A scatter has no sums to keep in flight, and its few batches are better left to the threads.
        let guarded = self
            .nest
            .stores
            .iter()
            .filter_map(|store| store.to.guard)
            .fold(0, |axes, guard| axes | self.nest[guard].axes);
        let other_axes = || self.other_axes().filter(|&axis| !has(guarded, axis));
        other_axes().for_each(|axis| self.unroll_whole(tile, axis, SHORT, room));
        if let Some(axis) = self.vector {
            // Partial sums have to be added up again.
            let most = if has(self.folded, axis) { (self.extent(axis) / self.target.lanes() / 4).min(4) } else { 8 };
            tile.unroll[axis] = self.columns(wanted.div_ceil(tile.copies()).min(most).min(room / tile.copies()));
        }
        if let Some(axis) = other_axes().find(|&axis| tile.unroll[axis] == 1) {
            let most = (wanted.min(4) / tile.copies()).max(1);
            tile.unroll[axis] = (1..=most)
                .rfind(|&count| self.extent(axis).is_multiple_of(count) || self.extent(axis) > 8 * count)
                .unwrap_or(1);
        }
    }

    fn tile_map(&self, tile: &mut Tile) {
        let room = (BODY_COST / self.body_cost(0)).max(SHORT);
        // Unrolling settles the guards along a short axis.
        let guarded = self
            .nest
            .nodes
            .iter()
            .filter(|node| matches!(node.expr, Expr::Within(..)))
            .fold(0, |axes, node| axes | node.axes);
        self.other_axes()
            .filter(|&axis| has(guarded, axis))
            .for_each(|axis| self.unroll_whole(tile, axis, SHORT, 2 * SHORT));
        if let Some(vector) = self.vector.filter(|_| tile.transposed.is_none()) {
            let strands = if guarded == 0 { tile.strands } else { 1 };
            tile.unroll[vector] = self.columns((16 / self.body_cost(1 << vector)).clamp(strands, SHORT.max(strands)));
            self.read_across(tile, vector);
        }
        let room = if tile.transposed.is_some() { room / self.target.lanes() } else { room };
        self.other_axes().for_each(|axis| self.unroll_whole(tile, axis, SHORT, room.min(16)));
    }
}
