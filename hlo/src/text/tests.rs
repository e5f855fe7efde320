use super::*;
use crate::{ElementType, ErrorKind, Shape, Tensor};

/// Version 1 with every op, as it prints. Stored text depends on this never changing.
const EVERY_OP: &str = include_str!("every_op.hlo");

#[test]
fn every_op_prints_as_it_was_read() {
    let computation = parse(EVERY_OP).unwrap();
    assert_eq!(computation.to_string(), EVERY_OP.replace("\r\n", "\n"));
    for instruction in computation.instructions() {
        assert_eq!(parse_op(&print_op(&instruction.op)).unwrap(), instruction.op);
    }
}

#[test]
fn names_comments_crlf_and_a_byte_order_mark_are_accepted() {
    let text = "\u{feff}// negate\r\nhlo 1\r\n@main(%x: f32[2]) {\r\n %y = neg(%x)->f32[2] // here\r\n return %y }\r\n";
    assert!(has_version_line(text));
    let expected = "hlo 1\n\n@main(%0: f32[2]) {\n  %1 = neg(%0) -> f32[2]\n  return %1\n}\n";
    assert_eq!(parse(text).unwrap().to_string(), expected);
}

#[test]
fn tensors_keep_their_bits() {
    let mut random = fastrand::Rng::with_seed(1);
    for &element in ElementType::ALL {
        for count in [0, 1, 64, 64, 64, 65] {
            let shape = Shape::new(element, &[count]);
            let byte = |_| element.stored_byte(random.u8(..) | random.choice([0, 0x7f]).unwrap());
            let tensor = Tensor::new(shape.clone(), (0..shape.bytes()).map(byte).collect::<Vec<_>>()).unwrap();
            assert_eq!(parse_tensor(&tensor.to_string()).unwrap(), tensor, "{tensor}");
            assert_eq!(parse_shape(&shape.to_string()).unwrap(), shape);
        }
    }
}

#[test]
fn a_decimal_just_above_a_tie_rounds_up() {
    assert_eq!(parse_tensor("f16[] {1.00048828125001}").unwrap().to_f64s(), [1.0009765625]);
    assert_eq!(parse_tensor("bf16[] {1.00390625000001}").unwrap().to_f64s(), [1.0078125]);
}

#[test]
fn errors_give_line_and_column() {
    let error = |line: &str| parse(&format!("hlo 1\n@main(%x: f32[2]) {{\n{line}\nreturn }}")).unwrap_err().message;
    assert_eq!(error("%y = neg(%z)"), "line 3, column 10: expected a value defined above, found `%z)`");
    assert_eq!(error("%y = negate(%x)"), "line 3, column 6: expected an op or `return`, found `negate(%x)`");
    assert_eq!(error("%y = neg(%x) -> f32[3]"), "line 3, column 17: expected f32[2], found f32[3]");
    assert_eq!(error("%x = neg(%x)"), "line 3, column 1: %x is defined twice");
    assert_eq!(error("%y = convert(%x) to=3"), "line 3, column 18: to: expected an element type, found 3");
    assert_eq!(error("%y = convert(%x) -> f32[2]"), "line 3, column 18: expected the attribute `to`");
    assert_eq!(error("%y = constant i4[] {8}"), "line 3, column 21: expected a value of type i4, found `8}`");
    assert_eq!(error("%y = constant bool[] \"02\""), "line 3, column 15: the byte 0x02 is no bool");
    assert!(error(&format!("%y = reshape(%x) to={}", "[".repeat(100_000))).ends_with("nest more than 8 deep"));
    assert_eq!(parse("hlo 2").unwrap_err().kind, ErrorKind::Unsupported);
}

#[test]
fn truncated_text_is_an_error() {
    for length in (0..EVERY_OP.trim_end().len()).step_by(7) {
        assert!(parse(&EVERY_OP[..length]).is_err());
    }
}
