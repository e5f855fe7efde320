//! How a nest runs: which axis fills the vectors, how many copies of its body make a tile, and the order of its loops.

use luffer_hlo::ElementType;

use crate::Target;
use crate::loops::{Access, AxisSet, Expr, Nest, Node, Role, Store};

/// The longest axis that is unrolled only because it is short.
const SHORT: usize = 4;
/// Roughly the most instructions in an unrolled body.
const BODY_COST: usize = 400;
/// Roughly the instructions of a chain that fills a processor's queue.
const LONG_CHAIN: usize = 20;
/// A product that takes fewer cycles is not worth the code of several steps.
const UNROLLED_CYCLES: usize = 8000;
/// Rows that are this many bytes apart are not one stream to a prefetcher.
const FAR: usize = 1024;
/// A tensor of this many bytes comes from beyond the second cache.
const LARGE: usize = 512 << 10;
/// What the accumulators of a strip may take of the first cache.
const STRIP_BYTES: usize = 16 << 10;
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

    pub fn copies(&self) -> usize {
        self.unroll.iter().product()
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

    fn can_fill_vectors(&self, axis: usize) -> bool {
        let nest = self.nest;
        // Positions that differ between lanes are computed in 32 bits.
        let is_narrow = |index: &crate::loops::Index| {
            let (least, greatest) = nest.range(index);
            !has(nest.axes_of(index), axis) || least > -(1 << 30) && greatest < 1 << 30
        };
        let fits = |access: &Access| nest.stride(&access.at, axis) == Some(1) || is_narrow(&access.at);
        let node_fits = |node: &Node| match &node.expr {
            Expr::Load(access) => fits(access),
            other => other.index().is_none_or(is_narrow),
        };
        (!has(self.folded, axis) || nest.combiner.is_some())
            && nest.nodes.iter().all(node_fits)
            && nest
                .stores
                .iter()
                .all(|store| fits(&store.to) && store.to.guard.is_none_or(|guard| !has(nest[guard].axes, axis)))
    }

    /// An axis along which a load that is scattered along `vector` is dense, if squares of the two can be transposed.
    fn transposable(&self, access: &Access, node: &Node, vector: usize) -> Option<usize> {
        let nest = self.nest;
        let is_dense =
            |&axis: &usize| nest.stride(&access.at, axis) == Some(1) && self.extent(axis) >= self.target.lanes() / 2;
        let is_strided = nest.stride(&access.at, vector).is_some_and(|stride| stride > SHORT as i64);
        (is_strided && access.guard.is_none() && node.element.bytes() == 4).then_some(())?;
        let axis = match nest.axes_with(Role::Folded).next_back() {
            None => nest.axes_with(Role::Parallel).find(is_dense),
            Some(innermost) => {
                Some(innermost).filter(|axis| is_dense(axis) && !has(self.folded, vector) && !self.stores_stepwise())
            }
        };
        axis.filter(|_| self.body_cost(self.folded) <= BODY_COST / 8)
    }

    fn stores_stepwise(&self) -> bool {
        self.nest.stores.iter().any(|store| store.stepwise)
    }

    /// Roughly the instructions that the whole nest takes, in halves.
    fn cost(&self, vector: Option<usize>) -> usize {
        let (nest, lanes) = (self.nest, self.target.lanes());
        let parallel = nest.axis_set(Role::Parallel);
        let runs = |axes: AxisSet| {
            // What no parallel axis but the vector one moves is outside the other loops.
            let around = match axes & !nest.axis_set(Role::Block) {
                axes if axes & self.folded != 0 => parallel | self.folded,
                0 => 0,
                _ => parallel,
            };
            match vector.filter(|&axis| has(around, axis)) {
                Some(axis) => nest.points(around) / self.extent(axis) * self.extent(axis).div_ceil(lanes),
                None => nest.points(around),
            }
        };
        let access_cost = |access: &Access, node: &Node, is_store: bool| {
            let Some(axis) = vector.filter(|&axis| has(nest.axes_of(&access.at), axis)) else { return 1 };
            let (is_masked, gather) = (self.extent(axis) < lanes, 8 * self.extent(axis).min(lanes));
            match (nest.stride(&access.at, axis), is_store) {
                // A masked store does not forward to the load that soon follows.
                (Some(1), true) if is_masked => 6,
                (Some(1), _) => 2 + usize::from(is_masked),
                (_, true) => 2 * gather,
                _ if self.transposable(access, node, axis).is_some() => 12,
                (Some(stride @ -1..=SHUFFLED_STRIDE), _) if can_shuffle(node.element) => {
                    4 * stride.unsigned_abs() as usize
                }
                _ => gather,
            }
        };
        let node_cost = |node: &Node| match &node.expr {
            Expr::Load(access) => access_cost(access, node, false),
            _ => 2 * nest.cost(node),
        };
        let loads = nest.nodes.iter().map(|node| runs(node.axes).saturating_mul(node_cost(node)));
        let stores = nest.stores.iter().map(|store| {
            runs(nest.axes_of(&store.to.at) | nest[store.value].axes).saturating_mul(
                vector
                    .and_then(|axis| interleaved_axis(nest, store, axis))
                    .map_or_else(|| access_cost(&store.to, &nest[store.value], true), |_| 6),
            )
        });
        let horizontal =
            vector.filter(|&axis| has(self.folded, axis)).map_or(0, |_| nest.points(parallel).saturating_mul(16));
        loads.chain(stores).fold(horizontal, usize::saturating_add)
    }

    /// The instructions of one copy of the nodes that vary along any of the axes; along any at all, if none is given.
    fn body_cost(&self, any_of: AxisSet) -> usize {
        let nodes =
            self.nest.nodes.iter().filter(|node| if any_of == 0 { node.axes != 0 } else { node.axes & any_of != 0 });
        nodes.map(|node| self.nest.cost(node)).sum::<usize>().max(1)
    }

    /// How many vectors the registers hold.
    fn registers(&self) -> usize {
        let is_wide = self.nest.accumulators.iter().any(|accumulator| self.nest[accumulator.next].element.bytes() == 8);
        self.target.vector_registers() >> usize::from(is_wide)
    }

    /// The copies along the vector axis, at most `most`, that waste the fewest lanes.
    fn columns(&self, most: usize) -> usize {
        let Some(axis) = self.vector else { return 1 };
        let vectors = self.extent(axis).div_ceil(self.target.lanes());
        let time = |count: usize| vectors.div_ceil(count) * (4 * count + 1);
        (1..=most.clamp(1, vectors)).min_by_key(|&count| time(count)).unwrap_or(1)
    }

    /// The two factors of a product, the one that each row repeats last.
    fn factors(&self) -> Option<[&'a Access; 2]> {
        let [first, second] = self.nest.product()?;
        let is_swapped = self
            .vector
            .is_some_and(|axis| has(self.nest.axes_of(&first.at), axis) && !has(self.nest.axes_of(&second.at), axis));
        Some(if is_swapped { [second, first] } else { [first, second] })
    }

    /// The axes of a product along which its second factor stays the same.
    fn rows(&self) -> Vec<usize> {
        let Some([_, second]) = self.factors() else { return Vec::new() };
        let is_row = |&axis: &usize| Some(axis) != self.vector && !has(self.nest.axes_of(&second.at), axis);
        self.nest.axes_with(Role::Parallel).filter(is_row).collect()
    }

    /// The height of the fastest tile over `extent` rows, and the time that it takes.
    fn height(&self, extent: usize, has_pointers: bool) -> (usize, usize) {
        let columns = self.columns(self.registers() / 8);
        let is_streamed =
            |[first, _]: [&Access; 2]| self.vector.is_some_and(|axis| has(self.nest.axes_of(&first.at), axis));
        // One register holds a row's factor, and another each product, unless that is added at once.
        let is_float = self.nest.accumulators.iter().all(|accumulator| self.nest[accumulator.next].element.is_float());
        let spare = if self.target.has_vnni() || self.target.has_fma() && is_float { 1 } else { 2 };
        let most = match self.factors() {
            Some(factors) if is_streamed(factors) => 4,
            _ if has_pointers => 8,
            _ => 12,
        };
        // Eight sums in flight just hide the latency of two multipliers, and leave no slack for a late load.
        let time =
            |rows: usize| extent.div_ceil(rows) * (4 * (rows * columns).max(rows + columns).max(10) + columns + 2);
        let most = ((self.registers() - columns - spare) / columns).min(most).min(extent).max(1);
        (1..=most).map(|rows| (rows, time(rows))).min_by_key(|&(_, time)| time).expect("a tile may have one row")
    }

    fn needs_pointers(&self, row: usize) -> bool {
        self.factors().is_some_and(|[first, _]| first.guard.is_some() || self.nest.stride(&first.at, row).is_none())
    }

    /// The row axes of a product, if tiles that run across them all waste much less than tiles along one.
    fn rows_to_flatten(&self) -> Option<Vec<usize>> {
        let rows = self.rows();
        let (&last, [_, ..]) = rows.split_last()? else { return None };
        let all: usize = rows.iter().map(|&axis| self.extent(axis)).product();
        let along_one = self.height(self.extent(last), self.needs_pointers(last)).1 * (all / self.extent(last));
        // Each row of a flat tile divides to find its place.
        let steps = self.nest.points(self.folded);
        let across = self.height(all, true).1.saturating_mul(steps + 6);
        (across < along_one.saturating_mul(steps) / 100 * 97).then_some(rows)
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

    /// Passes, if the fold walks down the columns of a large matrix and few tiles share each column.
    fn passes(&self, tile: &Tile) -> Option<Passes> {
        let (nest, vector) = (self.nest, self.vector.filter(|&axis| !has(self.folded, axis))?);
        let fold = nest.axes_with(Role::Folded).next().filter(|&axis| self.folded == 1 << axis)?;
        let (access, node) =
            nest.loads().filter(|(_, node)| has(node.axes, fold)).max_by_key(|(_, node)| nest.points(node.axes))?;
        let (size, apart) = (node.element.bytes(), nest.stride(&access.at, fold)?.unsigned_abs() as usize);
        let walks = nest.stride(&access.at, vector) == Some(1) && apart.min(self.extent(vector)) * size >= FAR;
        let is_large = (self.extent(vector) * size).saturating_mul(self.extent(fold)) >= LARGE;
        let sharing = nest.points(nest.axis_set(Role::Parallel) & !node.axes);
        let column: usize = nest.accumulators.iter().map(|accumulator| nest[accumulator.next].element.bytes()).sum();
        let steps = if sharing == 1 { 8 } else { 16 };
        let is_plain = tile.transposed.is_none() && nest.stores.iter().all(|store| store.to.guard.is_none());
        (walks
            && is_large
            && is_plain
            && (1..=256).contains(&column.saturating_mul(sharing))
            && self.extent(fold) >= 4 * steps)
            .then_some(())?;
        // An even number of strips, as wide as the cache allows.
        let width = (STRIP_BYTES / (column * sharing)).min(4 * FAR / size);
        let tiles = self.extent(vector) / tile.step(vector, self.target.lanes());
        Some(Passes { steps, strips: self.extent(vector).div_ceil(width).next_multiple_of(2).min(tiles) })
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
        tile.passes = self.passes(&tile);
        if tile.passes.is_some() {
            // The axes that share a column of the matrix run within each pass.
            let matrix = nest
                .nodes
                .iter()
                .filter(|node| matches!(node.expr, Expr::Load(_)) && node.axes & self.folded != 0)
                .max_by_key(|node| nest.points(node.axes))
                .map_or(0, |node| node.axes);
            tile.order.sort_by_key(|&axis| (!has(matrix, axis), Some(axis) == self.vector));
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
        // A step of a small tile is so few instructions that counting the steps shows.
        if let Some(axis) = nest.axes_with(Role::Folded).next_back().filter(|&axis| tile.unroll[axis] == 1)
            && nest.product().is_some()
            && partial.is_none()
            && self.extent(axis) >= 4 * SHORT
            && tile.copies() <= 16
            && nest.cycles(self.target.lanes()) >= UNROLLED_CYCLES
        {
            tile.unroll[axis] = SHORT;
        }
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

    fn tile_product(&self, tile: &mut Tile, row: usize) {
        let nest = self.nest;
        let [first, second] = self.factors().expect("only a product has rows").map(|access| nest.axes_of(&access.at));
        match (self.vector, self.other_axes().find(|&axis| has(second & !first, axis))) {
            // Where the lanes run along the sum, several columns share each vector of a row.
            (Some(_), Some(column)) if tile.partial.is_some() => {
                tile.unroll[column] = self.extent(column).min(self.registers() / 5).max(1)
            }
            (Some(_), _) if tile.transposed.is_some() => {}
            (Some(axis), _) => tile.unroll[axis] = self.columns(self.registers() / 8),
            (None, _) => {}
        }
        tile.unroll[row] = self.height(self.extent(row), self.needs_pointers(row)).0;
        // The factor that the inner loops run over again and again should be the one that fits in the cache.
        let rows = self.rows();
        let unshared = !(first & second & !self.folded) & !nest.axis_set(Role::Block);
        let (first_size, second_size) = (nest.points(first & unshared), nest.points(second & unshared));
        let columns_outside = second_size > (256 << 10) / 4 || second_size > first_size;
        tile.order.sort_by_key(|&axis| match (rows.contains(&axis), has(first, axis) && Some(axis) != self.vector) {
            (false, true) => 0,
            (is_row, _) => 1 + usize::from(is_row == columns_outside),
        });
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

    /// Where the stores run down the columns of a large matrix that is read, takes a few of its rows at a time instead.
    fn read_across(&self, tile: &mut Tile, vector: usize) -> Option<()> {
        let (nest, &[.., across, down, last]) = (self.nest, &tile.order[..]) else { return None };
        let (access, node) = nest.loads().max_by_key(|(_, node)| nest.points(node.axes))?;
        let bytes = |axis| Some(nest.stride(&access.at, axis)?.unsigned_abs() as usize * node.element.bytes());
        let is_large = nest.points(node.axes).saturating_mul(node.element.bytes()) >= LARGE / 4;
        let is_short = last == vector && tile.step(vector, self.target.lanes()) >= self.extent(vector);
        let continues = bytes(across)? == bytes(vector)? * self.extent(vector);
        (is_large && is_short && continues && bytes(down)? >= FAR && self.body_cost(0) <= SHORT).then_some(())?;
        let level = tile.order.len() - 3;
        tile.order.swap(level, level + 1);
        tile.unroll[down] = self.extent(down).min(2 * SHORT);
        Some(())
    }
}
