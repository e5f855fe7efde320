//! Calls a model that `build.rs` compiled.

mod classify {
    include!(concat!(env!("OUT_DIR"), "/classify.rs"));
}

fn main() -> Result<(), classify::Error> {
    let features = [[2.0, 0.0, 0.0], [0.0, 0.0, 2.0]];
    let mut shares = [[0.0; 4]; 2];
    classify::Model::new().run(features.as_flattened(), shares.as_flattened_mut())?;
    for [a, b, c, d] in shares {
        println!("{a:.3} {b:.3} {c:.3} {d:.3}");
    }
    Ok(())
}
