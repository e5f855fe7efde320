//! How a module's work is divided among the devices of this process.

use luffer::Result;
use luffer_hlo::sharding::{Devices, Layout, Partitioned, Sharding};
use luffer_hlo::{Computation, Op, stablehlo};

use super::topology::Device;

/// Computations that can run side by side. Their parameters count as one list, and so do their results.
pub struct Division {
    pub computations: Vec<Computation>,
    pub parameters: Vec<Layout>,
    pub results: Vec<Layout>,
    pub has_exchanges: bool,
}

pub fn has_loops(computation: &Computation) -> bool {
    computation
        .nested()
        .flat_map(Computation::instructions)
        .any(|instruction| matches!(instruction.op, Op::While { .. }))
}

impl Division {
    pub fn new(module: &stablehlo::Module, devices: &[&Device], process: usize) -> Result<Self> {
        if devices.len() == 1 {
            return Self::whole(module);
        }
        let together =
            module.partition(Devices::new(devices.iter().map(|device| device.process).collect(), process)?)?;
        if std::env::var_os("LUFFER_LOG_GATHERS").is_some_and(|value| value != "0") {
            together.gathers.iter().for_each(|gather| eprintln!("luffer: {gather}"));
        }
        // A loop of small ops uses one core, so devices that need nothing of each other get a thread each.
        let local: Vec<_> = (0..devices.len()).filter(|&device| devices[device].process == process).collect();
        if local.len() > 1 && has_loops(&together.computation) && together.has_lanes && !together.repeats_effects {
            let alone =
                |&device: &usize| module.partition(Devices::new((0..devices.len()).collect(), device).ok()?).ok();
            let independent = |device| alone(device).filter(|alone| !alone.has_exchanges);
            if let Some(parts) = local.iter().map(independent).collect::<Option<Vec<_>>>() {
                return Ok(Self::of_parts(parts));
            }
        }
        Ok(Self::of_parts(vec![together]))
    }

    fn whole(module: &stablehlo::Module) -> Result<Self> {
        let shapes =
            module.parameters()?.iter().map(|parameter| parameter.static_shape()).collect::<Result<Vec<_>>>()?;
        let computation = module.lower(&shapes)?;
        let layout = |(slot, tile): (usize, &luffer::Shape)| Layout {
            sharding: Sharding::replicated(tile.rank()),
            tile: tile.clone(),
            slots: vec![slot],
        };
        let parameters = shapes.iter().enumerate().map(layout).collect();
        let results = computation.result_shapes().enumerate().map(layout).collect();
        Ok(Self { computations: vec![computation], parameters, results, has_exchanges: false })
    }

    fn of_parts(parts: Vec<Partitioned>) -> Self {
        let mut parts = parts.into_iter();
        let Partitioned { computation, parameters, results, has_exchanges, .. } =
            parts.next().expect("there is a device");
        let mut division = Self { computations: vec![computation], parameters, results, has_exchanges };
        for part in parts {
            let append = |layouts: &mut [Layout], more: Vec<Layout>| {
                let before = layouts.iter().map(|layout| layout.slots.len()).sum::<usize>();
                layouts.iter_mut().zip(more).for_each(|(layout, more)| layout.slots.push(before + more.slots[0]));
            };
            append(&mut division.parameters, part.parameters);
            append(&mut division.results, part.results);
            division.computations.push(part.computation);
        }
        division
    }
}
