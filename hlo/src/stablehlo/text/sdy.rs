//! The syntax of Shardy's dialect.

use std::sync::Arc;

use super::{Parser, Types};
use crate::Result;
use crate::stablehlo::attribute::Attribute;
use crate::stablehlo::ir::Operation;
use crate::stablehlo::sdy::{Annotation, Axis, Mesh};

impl Parser<'_> {
    /// `@name = <…> {attributes}`.
    pub fn mesh_declaration(&mut self) -> Result<()> {
        self.expect(b'@')?;
        let name = self.key()?;
        self.expect(b'=')?;
        let mesh = self.mesh()?;
        self.module.meshes.insert(name, mesh);
        if self.peek() == b'{' { self.skip_brackets() } else { Ok(()) }
    }

    /// `<["x"=2, "y"=4], device_ids=[…]>`.
    fn mesh(&mut self) -> Result<Arc<Mesh>> {
        let mut mesh = Mesh::default();
        self.expect(b'<')?;
        self.expect(b'[')?;
        self.list(b']', |parser| {
            let name = parser.key()?;
            parser.expect(b'=')?;
            parser.size().map(|size| mesh.axes.push((name, size)))
        })?;
        if self.eat(b',') {
            ["device_ids", "=", "["].into_iter().try_for_each(|text| self.expect_text(text))?;
            self.list(b']', |parser| parser.size().map(|device| mesh.devices.push(device)))?;
        }
        self.expect(b'>').map(|()| Arc::new(mesh))
    }

    /// `{"x", "y":(1)2, ?}`, and whether it ends open.
    fn axes(&mut self) -> Result<(Vec<Axis>, bool)> {
        let mut axes = Vec::new();
        let mut is_open = false;
        self.expect(b'{')?;
        self.list(b'}', |parser| {
            if parser.eat(b'?') {
                is_open = true;
                return Ok(());
            }
            let mut axis = Axis { name: parser.key()?, factor: None };
            if parser.eat_text(":(") {
                let before = parser.size()?;
                parser.expect(b')')?;
                axis.factor = Some((before, parser.size()?));
            }
            axes.push(axis);
            Ok(())
        })?;
        Ok((axes, is_open))
    }

    /// `<@mesh, [{"x"}p1, {}], replicated={…}, unreduced={…}>`.
    pub fn sharding(&mut self) -> Result<Attribute> {
        self.expect(b'<')?;
        let mesh = match self.eat(b'@') {
            true => Attribute::Word(self.key()?),
            false => self.expect_text("mesh").and_then(|()| self.mesh()).map(Attribute::Mesh)?,
        };
        let mut annotation = Annotation { mesh, dimensions: Vec::new(), unreduced: Vec::new() };
        self.expect(b',')?;
        self.expect(b'[')?;
        self.list(b']', |parser| {
            annotation.dimensions.push(parser.axes()?);
            if parser.peek() == b'p' { parser.word().map(drop) } else { Ok(()) }
        })?;
        while self.eat(b',') {
            let is_unreduced = self.word()? == "unreduced";
            self.expect(b'=')?;
            annotation.unreduced.extend(self.axes()?.0.into_iter().filter(|_| is_unreduced));
        }
        self.expect(b'>').map(|()| Attribute::Sharding(Arc::new(annotation)))
    }

    /// The same where it changes no value, so that a form from another version of Shardy can be passed over.
    pub fn sharding_hint(&mut self) -> Result<Attribute> {
        let start = self.at;
        self.sharding().or_else(|_| {
            self.at = start;
            self.skip_brackets().map(|()| Attribute::Opaque)
        })
    }

    /// `(operands) in_shardings=[…] out_shardings=[…] manual_axes={…} (arguments) {…} : (types) -> types`.
    pub fn manual_computation(&mut self, operation: &mut Operation) -> Result<Types> {
        operation.operands = self.generic_head(&mut operation.attributes)?;
        for name in ["in_shardings", "out_shardings"] {
            let mut shardings = Vec::new();
            [name, "=", "["].into_iter().try_for_each(|text| self.expect_text(text))?;
            self.list(b']', |parser| parser.sharding().map(|sharding| shardings.push(sharding)))?;
            self.set(&mut operation.attributes, name, Attribute::of_items(shardings)?);
        }
        ["manual_axes", "="].into_iter().try_for_each(|text| self.expect_text(text))?;
        let axes = self.axes()?.0.into_iter().map(|axis| Attribute::Word(axis.name)).collect();
        self.set(&mut operation.attributes, "manual_axes", Attribute::of_items(axes)?);
        let arguments = self.arguments()?.0;
        operation.regions.push(self.region(arguments)?);
        self.generic_tail(&mut operation.attributes, &operation.operands)
    }
}
