//! SavedModels, which `saved/make.py` wrote.

use std::path::{Path, PathBuf};

use luffer::{Mode, OpenOptions, Tensor};

use crate::support::*;
use crate::tensorflow::service;

fn sample(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/tensorflow/saved").join(name)
}

fn choosing(signature: &str) -> OpenOptions {
    let mut options = OpenOptions::default();
    options.signature = Some(signature.into());
    options
}

fn row(values: impl IntoIterator<Item = f32>) -> Vec<Tensor> {
    let values = Vec::from_iter(values);
    vec![Tensor::from_vec(&[1, values.len()], values).unwrap()]
}

#[test]
fn a_variable_is_a_weight_unless_its_signature_writes_it() {
    for service in [Mode::Off, Mode::Strict].map(service) {
        let model = service.open_with(sample("two"), &choosing("project")).unwrap();
        assert!(model.variable("weights").is_err() && model.graph().unwrap().find("weights").is_ok());
        let session = service.session(&model).unwrap();
        for session in [session.fetching(["x"]).unwrap(), session] {
            assert_eq!(session.run(&row([1.0, 10.0])).unwrap(), row([60.0, 71.0, 82.0, 93.0, 104.0, 115.0]));
        }
        let session = service.session(&service.open_with(sample("two"), &choosing("count")).unwrap()).unwrap();
        for sum in [12_f32, 14.0] {
            assert_eq!(session.run_named([("amount", Tensor::scalar(2_f32))]).unwrap(), [Tensor::scalar(sum)]);
        }
    }
}

#[test]
fn references_see_the_writes_before_their_readers() {
    let service = service(Mode::Strict);
    let session = service.session(&service.open(sample("one")).unwrap()).unwrap();
    for calls in [1.0, 2.0] {
        assert_eq!(session.run(&row([1.0, 0.0])).unwrap(), row((0..6_u8).map(|weight| f32::from(weight) * calls)));
    }
}

#[test]
fn the_choices_are_listed() {
    let (folder, [one, two]) = (Folder::new(), ["one", "two"].map(|name| sample(name).display().to_string()));
    assert_contains(&folder.succeed(&format!("info {two}")), "(x: f32[?,2]) -> (x: f32[?,6])");
    assert_contains(
        &folder.fail(&format!("run {two} --random-inputs")),
        "choose one of count, project with --signature",
    );
    assert_contains(&folder.fail(&format!("info {one} --tags serve")), "choose one of cpu,serve with --tags");
    assert_contains(&folder.succeed(&format!("info {one} --tags serve,cpu")), "predict");
}

#[test]
fn damage_to_the_variables_is_named() {
    let (folder, [index, shard]) =
        (Folder::new(), ["variables/variables.index", "variables/variables.data-00000-of-00001"]);
    let read = |name: &str| std::fs::read(sample("one").join(name)).unwrap();
    let flipped = |name: &str| Vec::from_iter(read(name).iter().enumerate().map(|(at, byte)| byte ^ u8::from(at == 9)));
    std::fs::create_dir_all(folder.path("model/variables")).unwrap();
    folder.write("model/saved_model.pb", read("saved_model.pb")).write(&format!("model/{index}"), flipped(index));
    assert_contains(&folder.fail("info model"), "variables.index: the block at byte 0 has a wrong checksum");
    folder.write(&format!("model/{index}"), read(index));
    assert_contains(&folder.fail("info model"), &format!("{shard}: No such file"));
    folder.write("elsewhere", read(shard));
    std::os::unix::fs::symlink(folder.path("elsewhere"), folder.path(&format!("model/{shard}"))).unwrap();
    assert_contains(&folder.fail("info model"), "outside the model's folder");
    std::fs::remove_file(folder.path(&format!("model/{shard}"))).unwrap();
    folder.write(&format!("model/{shard}"), flipped(shard));
    assert_contains(&folder.fail("info model"), &format!("variable 'w': its bytes in {shard} have a wrong checksum"));
}
