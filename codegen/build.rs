//! Writes the macro `test_each_target!`. Rust's test harness decides at compile time which tests to ignore, so this is
//! where to ask what the CPU runs. Nothing but tests depends on the answer.

#[allow(dead_code)]
#[path = "src/target.rs"]
mod target;

use std::env;
use std::error::Error;
use std::path::Path;

use target::Target;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src/target.rs");
    let architecture = env::var("CARGO_CFG_TARGET_ARCH")?;
    // Tests for another architecture run in an emulator, which has all of its levels.
    let runs = |target: Target| match architecture == env::consts::ARCH {
        true => target.runs_here(),
        false => target.level().is_x86() == (architecture == "x86_64"),
    };
    let test = |target: Target| {
        let name = target.to_string().replace('-', "_");
        let reason = format!("this CPU cannot run {}", target.level());
        let ignore = if runs(target) { String::new() } else { format!("#[ignore = {reason:?}]") };
        format!(
            r#"#[test] {ignore} fn {name}() {{
                let target = $crate::Target::named("{target}").unwrap();
                assert!(target.runs_here(), {reason:?});
                super::$check(target);
            }}"#
        )
    };
    let tests: String = Target::all().map(test).collect();
    let wide_tests: String = Target::all().filter(|target| target.is_wide()).map(test).collect();
    let definition = format!(
        "/// Makes each `fn(Target)` a test for every target. Those that this CPU cannot run are ignored, by name.
        #[macro_export]
        macro_rules! test_each_target {{
            (wide: $check:ident) => {{ mod $check {{ {wide_tests} }} }};
            ($($check:ident),* $(,)?) => {{ $(mod $check {{ {tests} }})* }};
        }}"
    );
    Ok(std::fs::write(Path::new(&env::var("OUT_DIR")?).join("test_each_target.rs"), definition)?)
}
