//! Register tiling, or unroll-and-jam, by a cost model: which axis fills the vectors, how many *instances* of a nest's
//! body make a tile, and the order of its loops.
//!
//! Take `c[i, j] += a[i, k] * b[k, j]` over 128 × 1536 × 384 points, on AVX-512:
//!
//! 1. Each axis is [priced](vector) as the vector axis. Along `j` both `b` and `c` are dense and `a` is broadcast;
//!    along `i` or `k` some access would be a gather. So it is `j`.
//! 2. The nest is a [contraction], since `b` stays the same along `i`. Its tile is four vectors wide, as its panels
//!    are. Six rows then fill 24 of the 32 registers with accumulators, and each step makes 10 loads for 24
//!    multiply-adds.
//! 3. `b` is the larger factor, so its panels are the outer loop, and the rows pass over one while it is in the cache.
//!
//! [Other nests](unroll) are unrolled until enough chains are in flight, and a [walk down columns](streams) is turned
//! into one along rows. Each step picks among a bounded number of candidates. The choice starts again only after
//! several row axes have been flattened into one, which leaves fewer axes, so it ends.

mod contraction;
mod streams;
mod unroll;
mod vector;

use luffer_hlo::ElementType;

use crate::loops::{Access, AxisSet, Expr, Nest, Node, Role, Store, has};
use crate::machine::Machine;

/// The longest axis that is unrolled only because it is short, as that of complex pairs or of colours is.
const SHORT: usize = 4;
/// Roughly the most instructions in an unrolled body. More would cost compile time, and leave the cache of decoded
/// ones.
const BODY_COST: usize = 400;
/// Steps of at most this many elements between lanes are loaded whole, and shuffled. Beyond it, a gather is faster.
pub const SHUFFLED_STRIDE: i64 = 12;

pub struct Tile {
    pub vector: Option<usize>,
    /// The instances of the body along each axis. Along a reduction axis they run in turn, unless it is the partial
    /// one.
    pub unroll: Vec<usize>,
    /// A reduction axis along which each instance, and each lane, keeps a sum of its own.
    pub partial: Option<usize>,
    /// The parallel axes, outermost first.
    pub order: Vec<usize>,
    /// An axis with as many instances as there are lanes. Loads that are dense along it are transposed in registers.
    pub transposed: Option<usize>,
    pub interleaving: Interleaving,
    pub blocking: Option<ReductionBlocking>,
}

/// How many instances advance side by side, instruction by instruction.
#[derive(Clone, Copy)]
pub struct Interleaving {
    pub in_reduction: usize,
    pub in_epilogue: usize,
}

/// The reduction takes `steps` at a time, across each of `strips` parts of the vector axis. See [`super::blocking`].
#[derive(Clone, Copy)]
pub struct ReductionBlocking {
    pub steps: usize,
    pub strips: usize,
    /// Whether each chunk is a run of a compensated sum, which has twice the accumulators.
    pub is_compensated: bool,
}

impl ReductionBlocking {
    /// The most that the accumulators of a strip take of the stack.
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
            interleaving: Interleaving { in_reduction: 1, in_epilogue: 1 },
            blocking: None,
        }
    }

    /// The points along an axis that one tile covers.
    pub fn step(&self, axis: usize, lanes: usize) -> usize {
        self.unroll[axis] * if self.vector == Some(axis) { lanes } else { 1 }
    }

    fn instances(&self) -> usize {
        self.unroll.iter().product()
    }

    /// The bytes that the accumulators of all tiles along some axes take.
    pub fn kept_bytes(&self, nest: &Nest, axes: &[usize], lanes: usize) -> usize {
        let tiles: usize = axes.iter().map(|&axis| nest.axes[axis].extent.div_ceil(self.step(axis, lanes))).product();
        let instances = self.instances() << usize::from(self.blocking.is_some_and(|blocking| blocking.is_compensated));
        tiles * instances * lanes * nest.accumulator_elements().map(ElementType::bytes).sum::<usize>()
    }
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
pub fn alternating_axis(nest: &Nest, store: &Store, vector: usize) -> Option<usize> {
    let ways = nest.stride(&store.to.at, vector).filter(|ways| (2..=SHORT as i64).contains(ways))?;
    let fills = |&axis: &usize| nest.axes[axis].extent as i64 == ways && nest.stride(&store.to.at, axis) == Some(1);
    let element = nest[store.value].element;
    let fills_lanes = element.bytes() == 4 || element.is_integer() && matches!(element.bytes() * ways as usize, 2 | 4);
    nest.axes_with(Role::Parallel).find(fills).filter(|_| !store.stepwise && fills_lanes)
}

/// The tile for a nest, which may be given other axes to suit it.
pub fn choose(nest: Nest, machine: &Machine) -> (Nest, Tile) {
    let chooser = Chooser::new(&nest, machine);
    match chooser.rows_to_flatten() {
        Some(rows) => choose(nest.flattened(&rows), machine),
        None => {
            let mut tile = chooser.tile();
            chooser.respect_limits(&mut tile);
            (nest, tile)
        }
    }
}

struct Chooser<'a> {
    nest: &'a Nest,
    machine: &'a Machine,
    reduced: AxisSet,
    vector: Option<usize>,
}

impl<'a> Chooser<'a> {
    fn new(nest: &'a Nest, machine: &'a Machine) -> Self {
        let scalar = Self { nest, machine, reduced: nest.axis_set(Role::Reduction), vector: None };
        Self { vector: scalar.vector_axis(), ..scalar }
    }

    fn tile(&self) -> Tile {
        let nest = self.nest;
        let mut tile = Tile {
            vector: self.vector,
            partial: self.vector.filter(|&axis| has(self.reduced, axis)),
            interleaving: self.interleaving(),
            ..Tile::of_one_point(nest)
        };
        if let Some(axis) = nest.stores.iter().find_map(|store| alternating_axis(nest, store, self.vector?)) {
            tile.unroll[axis] = self.extent(axis);
        } else {
            tile.transposed = nest.loads().find_map(|(access, node)| self.transposable(access, node, self.vector?));
            match self.rows().last() {
                Some(&row) => self.tile_contraction(&mut tile, row),
                None if self.reduced != 0 => self.tile_reduction(&mut tile),
                None => self.tile_map(&mut tile),
            }
        }
        self.block_reduction(&mut tile);
        if tile.blocking.is_some() {
            return tile;
        }
        if let Some(axis) = tile.transposed {
            tile.unroll[axis] = self.machine.lanes;
        }
        self.split_sums(&mut tile);
        self.unroll_short_reductions(&mut tile);
        self.unroll_steps(&mut tile);
        tile
    }

    /// A limit on several axes is met by the loop over the finest. The others go outside it, one point at a time.
    fn respect_limits(&self, tile: &mut Tile) {
        for limit in &self.nest.domain {
            let axes = self.nest.axes_of_limit(limit);
            let Some((&finest, coarse)) = axes.split_last().filter(|(finest, _)| !has(self.reduced, **finest)) else {
                continue;
            };
            for &axis in coarse {
                tile.unroll[axis] = 1;
                tile.transposed.take_if(|transposed| *transposed == axis);
                let level = |axis| tile.order.iter().position(|&other| other == axis).expect("it is a parallel axis");
                let [own, finest] = [axis, finest].map(level);
                if own > finest {
                    tile.order[finest..=own].rotate_right(1);
                }
            }
        }
    }

    /// Whether a limit moves more finely along another axis.
    fn is_coarse(&self, axis: usize) -> bool {
        self.nest
            .domain
            .iter()
            .any(|limit| self.nest.axes_of_limit(limit).iter().rev().skip(1).any(|&other| other == axis))
    }

    fn extent(&self, axis: usize) -> usize {
        self.nest.axes[axis].extent
    }

    /// The parallel axes but the vector one, innermost first.
    fn other_axes(&self) -> impl Iterator<Item = usize> {
        self.nest.axes_with(Role::Parallel).rev().filter(|&axis| Some(axis) != self.vector)
    }

    fn stores_stepwise(&self) -> bool {
        self.nest.stores.iter().any(|store| store.stepwise)
    }

    /// The instructions in one instance of the nodes that vary along any of the axes.
    fn body_cost(&self, axes: AxisSet) -> usize {
        let nodes = self.nest.nodes.iter().filter(|node| node.axes & axes != 0);
        nodes.map(|node| self.nest.cost(node)).sum::<usize>().max(1)
    }

    /// Those of one step of the reduction; of the whole body, if there is none.
    fn step_cost(&self) -> usize {
        self.body_cost(if self.reduced == 0 { AxisSet::MAX } else { self.reduced })
    }

    /// The widest type among the accumulators.
    fn accumulator(&self) -> ElementType {
        self.nest.accumulator_elements().max_by_key(|element| element.bytes()).unwrap_or(ElementType::F32)
    }
}
