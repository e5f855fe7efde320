//! The ops of the `luffer` domain that read and write variables. A write's optional output is the new value.

use luffer_hlo::{Result, Value, ensure};

use crate::{Context, OpDefinition};

pub(crate) fn ops() -> [OpDefinition; 4] {
    [
        OpDefinition::new("luffer", "ReadVariable").lowering(|cx| cx.operand(0).cloned()),
        write("AssignVariable", |cx| cx.input(1)),
        write("AssignAddVariable", |cx| cx.add(cx.input(0)?, cx.input(1)?)),
        write("AssignSubVariable", |cx| cx.sub(cx.input(0)?, cx.input(1)?)),
    ]
}

fn write(name: &'static str, new_value: fn(&Context) -> Result<Value>) -> OpDefinition {
    let mut op = OpDefinition::new("luffer", name).lowering(move |cx| {
        let value = new_value(cx)?;
        let (expected, found) = (cx.input_shape(0)?, cx.shape(value));
        ensure!(*expected == found, "expected a value of the variable's shape {expected}, found {found}");
        Ok([value, value])
    });
    op.writes_variable = true;
    op
}
