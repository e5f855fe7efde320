fn main() -> luffer::Result<()> {
    luffer::aot::Build::new("classify").link_into_crate("../aot-c/model.mlir")
}
