//! The pretty form of ops. Most follow one grammar, and differ only in what they call their attributes.

use std::sync::Arc;

use smallvec::smallvec;

use super::{Arguments, Parser, Types};
use crate::stablehlo::attribute::{Attribute, Attributes, Integers};
use crate::stablehlo::ir::{Ids, Operation, Region};
use crate::stablehlo::nesting::Nesting;
use crate::stablehlo::types::{TensorType, Type};
use crate::{Result, invalid};

/// The generic name of the attribute that `op` prints as `key`.
fn generic_name<'a>(op: &str, key: &'a str) -> &'a str {
    match (op, key) {
        ("broadcast_in_dim" | "dynamic_broadcast_in_dim", "dims") => "broadcast_dimensions",
        ("broadcast", "sizes") => "broadcast_sizes",
        ("transpose", "dims") => "permutation",
        ("iota" | "dynamic_iota", "dim") => "iota_dimension",
        (_, "dims") => "dimensions",
        (_, "dim") => "dimension",
        (_, "sizes") => "slice_sizes",
        ("pad", "low") => "edge_padding_low",
        ("pad", "high") => "edge_padding_high",
        ("pad", "interior") => "interior_padding",
        ("fft", "type") => "fft_type",
        ("fft", "length") => "fft_length",
        ("rng", "distribution") => "rng_distribution",
        ("rng_bit_generator", "algorithm") => "rng_algorithm",
        (_, "stride") => "window_strides",
        (_, "pad") => "padding",
        (_, "lhs_dilate") => "lhs_dilation",
        (_, "rhs_dilate") => "rhs_dilation",
        ("convolution" | "dynamic_conv", "reverse") => "window_reversal",
        _ => key,
    }
}

impl<'a> Parser<'a> {
    /// The rest of an op that has `count` named results; gives their types.
    pub fn pretty(&mut self, operation: &mut Operation, count: usize) -> Result<Types> {
        match &*operation.name {
            "while" => self.while_loop(operation),
            "reduce" => self.reduce(operation),
            "constant" | "chlo.constant" | "arith.constant" => self.constant(&mut operation.attributes),
            "sdy.sharding_constraint" | "sdy.reshard" => {
                operation.operands.push(self.operand()?);
                let sharding = self.sharding_hint()?;
                self.set(&mut operation.attributes, "sharding", sharding);
                self.common(operation, count)
            }
            "sdy.manual_computation" => self.manual_computation(operation),
            "return" | "sdy.return" if self.peek() != b'%' => Ok(Types::new()),
            "unrealized_conversion_cast" => {
                self.common(operation, 0)?;
                self.expect_text("to")?;
                self.type_sequence()
            }
            _ => self.common(operation, count),
        }
    }

    /// Operands and attributes in any order, then the types.
    fn common(&mut self, operation: &mut Operation, count: usize) -> Result<Types> {
        loop {
            let Operation { name, operands, attributes, regions, .. } = operation;
            match self.peek() {
                b'%' => operands.push(self.operand()?),
                b'(' if &**name == "async_start" && self.rest()[1..].trim_start().starts_with('{') => {
                    self.at += 1;
                    regions.push(self.region(Vec::new())?);
                }
                b',' | b'(' | b')' => self.at += 1,
                b':' if self.eat(b':') => break,
                b'{' => self.dictionary(attributes)?,
                b'@' if self.eat(b'@') => {
                    self.set_word(attributes, if &**name == "call" { "callee" } else { "call_target_name" })?
                }
                b'"' => self.set_word(attributes, "name")?,
                b'[' if &**name == "slice" => self.slice_ranges(attributes)?,
                b'[' if self.eat(b'[') => {
                    let index = self.untyped_attribute()?;
                    self.set(attributes, "index", index);
                    self.expect(b']')?;
                }
                b'd' if self.eat_word("dense") => {
                    let value = Attribute::Dense(self.dense()?.0);
                    self.set(attributes, "value", value);
                    if self.eat(b',') {
                        self.keyword(name, attributes)?;
                    }
                    (self.peek() == b'{').then(|| self.dictionary(attributes)).transpose()?;
                    return Ok(Types::new());
                }
                _ => self.keyword(name, attributes)?,
            }
        }
        let mut types = self.type_sequence()?;
        if self.eat_text("->") {
            self.check_types("operand", &operation.operands, &types)?;
            return self.type_group();
        }
        // Without an arrow, the results have the last types.
        types.drain(..types.len().saturating_sub(count));
        Ok(types)
    }

    /// `key = value`, or a comparison's direction or type.
    fn keyword(&mut self, op: &str, attributes: &mut Attributes) -> Result<()> {
        let key = self.word().map_err(|_| self.expected("an operand, an attribute or `:`"))?;
        if op.ends_with("compare") && self.peek() != b'=' {
            let name = if attributes.0.is_empty() { "comparison_direction" } else { "compare_type" };
            let word = Attribute::Word(self.intern(key));
            self.set(attributes, name, word);
            return Ok(());
        }
        self.expect(b'=')?;
        match key {
            "dim_numbers" => self.convolution_layouts(attributes),
            "window" => {
                self.expect(b'{')?;
                self.nested(|parser| parser.list(b'}', |parser| parser.keyword(op, attributes)))
            }
            "batching_dims" => self.pair(attributes, ["lhs_batching_dimensions", "rhs_batching_dimensions"]),
            "contracting_dims" => self.pair(attributes, ["lhs_contracting_dimensions", "rhs_contracting_dimensions"]),
            "precision" => self.skip_brackets(),
            "format" => {
                ["e", "m"].into_iter().zip(["exponent_bits", "mantissa_bits"]).try_for_each(|(letter, name)| {
                    self.expect_text(letter)?;
                    self.size().map(|bits| self.set(attributes, name, Attribute::of_integer(bits as i64)))
                })
            }
            _ => self.untyped_attribute().map(|value| self.set(attributes, generic_name(op, key), value)),
        }
    }

    /// `[…] x […]`.
    fn pair(&mut self, attributes: &mut Attributes, names: [&'static str; 2]) -> Result<()> {
        ["", "x"].into_iter().zip(names).try_for_each(|(separator, name)| {
            self.expect_text(separator)?;
            self.untyped_attribute().map(|value| self.set(attributes, name, value))
        })
    }

    /// `[start:limit:stride, …]`.
    fn slice_ranges(&mut self, attributes: &mut Attributes) -> Result<()> {
        let mut lists: [Integers; 3] = Default::default();
        self.expect(b'[')?;
        self.list(b']', |parser| {
            lists[0].push(parser.number()?);
            parser.expect(b':')?;
            lists[1].push(parser.number()?);
            lists[2].push(if parser.eat(b':') { parser.number()? } else { 1 });
            Ok(())
        })?;
        for (name, list) in ["start_indices", "limit_indices", "strides"].into_iter().zip(lists) {
            self.set(attributes, name, Attribute::Integers(list));
        }
        Ok(())
    }

    fn constant(&mut self, attributes: &mut Attributes) -> Result<Types> {
        match self.peek() {
            b'{' => self.dictionary(attributes)?,
            b'(' => return self.generic_head(attributes).and_then(|_| self.generic_tail(attributes, &[])),
            _ => {}
        }
        let (value, declared) = match self.word()? {
            "dense" => self.dense()?,
            "dense_resource" => self.dense_resource()?,
            other => return Err(invalid!("expected `dense`, found `{other}`")),
        };
        self.set(attributes, "value", Attribute::Dense(value));
        Ok(smallvec![declared])
    }

    /// `(%argument = %initial, …) : types cond {…} do {…}`.
    fn while_loop(&mut self, operation: &mut Operation) -> Result<Types> {
        let mut names = Vec::new();
        self.expect(b'(')?;
        self.list(b')', |parser| {
            names.push(parser.suffix(b'%')?);
            parser.expect(b'=')?;
            parser.operand().map(|operand| operation.operands.push(operand))
        })?;
        let types = if self.eat(b':') { self.type_sequence()? } else { Types::new() };
        self.check_types("operand", &operation.operands, &types)?;
        self.eat_word("attributes").then(|| self.dictionary(&mut operation.attributes)).transpose()?;
        for keyword in ["cond", "do"] {
            self.expect_text(keyword)?;
            operation.regions.push(self.region(names.iter().copied().zip(types.iter().cloned()).collect())?);
        }
        Ok(types)
    }

    /// `(%input init: %init), … applies op across dimensions = […] : type`, or with `reducer(…) {…}` after the type.
    fn reduce(&mut self, operation: &mut Operation) -> Result<Types> {
        let mut inits = Ids::new();
        while self.eat(b'(') {
            operation.operands.push(self.operand()?);
            self.expect_text("init")?;
            self.expect(b':')?;
            inits.push(self.operand()?);
            self.expect(b')')?;
            self.eat(b',');
        }
        operation.operands.extend(inits);
        let applied = self.eat_word("applies").then(|| self.word()).transpose()?;
        self.expect_text("across")?;
        let types = self.common(operation, 0)?;
        let reducer = match (applied, &types[..]) {
            (Some(name), [result]) => self.applied_reducer(name, result)?,
            _ => self.written_reducer()?,
        };
        operation.regions.push(reducer);
        Ok(types)
    }

    fn applied_reducer(&mut self, name: &'a str, result: &Type) -> Result<Region> {
        let scalar = TensorType { element: result.tensor()?.element, dims: Default::default() };
        let scalar = Arc::new(Type::of_tensor(scalar, result.quantization().cloned())?);
        let first = self.next_id();
        self.value_types.extend(std::iter::repeat_n(scalar, 3));
        let (operands, results) = (smallvec![first, first + 1], first + 2..first + 3);
        let applied = Operation {
            name: self.op_name(name),
            operands,
            results,
            position: Some(self.position()),
            ..Default::default()
        };
        Ok(Region { arguments: first..first + 2, operations: vec![applied], results: smallvec![first + 2] })
    }

    fn written_reducer(&mut self) -> Result<Region> {
        self.expect_text("reducer")?;
        let (mut accumulators, mut elements) = (Arguments::new(), Arguments::new());
        while self.peek() == b'(' {
            let [accumulator, element] =
                self.arguments()?.0.try_into().map_err(|_| invalid!("expected two arguments"))?;
            accumulators.push(accumulator);
            elements.push(element);
        }
        accumulators.extend(elements);
        self.region(accumulators)
    }
}
