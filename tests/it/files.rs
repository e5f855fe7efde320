//! Tensor files.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use luffer::{ElementType, Shape, Tensor, files};

use crate::support::{Folder, assert_contains};

fn sample() -> [Tensor; 3] {
    let matrix = Tensor::from_f64s(Shape::new(ElementType::F16, &[2, 2]), &[1.0, -2.0, 0.5, 3.0]).unwrap();
    [matrix, Tensor::scalar(7_i64), Tensor::from_bools(&[0, 3], []).unwrap()]
}

#[test]
fn names_and_values_survive_a_round_trip() {
    let (folder, [matrix, scalar, empty]) = (Folder::new(), sample());
    let arrays = [("/layer 0/é:1", &matrix), ("a.npy", &scalar), ("z", &empty)];
    for file in ["t.npz", "t.safetensors"] {
        let found = files::read(folder.save(file, &arrays).path(file)).unwrap();
        assert!(found.iter().map(|array| (array.name.as_deref().unwrap(), &array.tensor)).eq(arrays), "{found:?}");
    }
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let (folder, [matrix, scalar, _]) = (Folder::new(), sample());
    let error = files::write(folder.save("t.npy", &[("", &scalar)]).path("t.npy"), &[("a", &matrix), ("b", &matrix)]);
    assert_contains(&error.unwrap_err().message, "a .npy file holds one array");
    assert_eq!((folder.load("t.npy"), folder.path("").read_dir().unwrap().count()), (vec![scalar], 1));
}

#[test]
fn damage_is_never_a_panic_and_an_archive_notices_it() {
    let (folder, [matrix, ..], mut random) = (Folder::new(), sample(), fastrand::Rng::with_seed(0));
    for file in ["t.npz", "t.npy", "t.safetensors"] {
        let whole = std::fs::read(folder.save(file, &[("a", &matrix)]).path(file)).unwrap();
        for position in 0..whole.len() {
            assert!(
                files::read(folder.write(file, &whole[..position]).path(file)).is_err(),
                "{file} cut at {position}"
            );
            let mut changed = whole.clone();
            changed[position] ^= random.u8(1..);
            let arrays = files::read(folder.write(file, changed).path(file)).unwrap_or_default();
            assert!(file != "t.npz" || arrays.iter().all(|array| array.tensor == matrix), "byte {position}");
        }
    }
}

#[test]
fn an_archive_notices_a_size_that_has_shrunk() {
    let (folder, [matrix, ..]) = (Folder::new(), sample());
    let mut bytes = std::fs::read(folder.save("t.npz", &[("a", &matrix)]).path("t.npz")).unwrap();
    let sizes = bytes.windows(5).position(|window| window == b"(2, 2").unwrap();
    bytes[sizes + 1] = b'1';
    assert_contains(&files::read(folder.write("t.npz", bytes).path("t.npz")).unwrap_err().message, "damaged");
}

#[test]
fn a_private_file_stays_private() {
    let (folder, [matrix, scalar, _]) = (Folder::new(), sample());
    let path = folder.save("t.npy", &[("", &scalar)]).path("t.npy");
    std::fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
    files::write(&path, &[("", &matrix)]).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn safetensors_have_every_type_and_any_length_of_header() {
    let folder = Folder::new();
    for element in [ElementType::C64, ElementType::F8E4M3Fnuz, ElementType::F8E5M2Fnuz] {
        let tensor = Tensor::vector(vec![1.0_f32, -2.0]).convert(element).unwrap();
        assert_eq!(folder.save("t.safetensors", &[("x", &tensor)]).load("t.safetensors"), [tensor]);
    }
    // This length starts as a zip archive does.
    let header = format!("{:1$}", r#"{"x":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}"#, 0x4b50);
    folder.write("t.safetensors", [b"PK\0\0\0\0\0\0", header.as_bytes(), &[7]].concat());
    assert_eq!(folder.load("t.safetensors"), [Tensor::vector(vec![7_u8])]);
}
