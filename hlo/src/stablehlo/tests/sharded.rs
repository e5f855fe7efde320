//! Modules for several devices.

use super::run;
use crate::sharding::Devices;
use crate::stablehlo::Module;
use crate::{Op, Tensor};

const SUM: &str = r#"({ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.add %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32> })"#;

#[test]
fn replicas_take_and_give_a_row_each() {
    let text = format!(
        r#"module attributes {{mhlo.num_replicas = 3 : i32}} {{
          func.func @main(%x: tensor<i32>) -> tensor<i32> {{
            %sum = "stablehlo.all_reduce"(%x) {SUM} {{replica_groups = dense<[[0, 2], [1, -1]]> : tensor<2x2xi64>}} : (tensor<i32>) -> tensor<i32>
            return %sum : tensor<i32>
          }}
        }}"#
    );
    assert_eq!(run(&text, &[Tensor::vector(vec![1, 20, 300])]).unwrap(), [Tensor::vector(vec![301, 20, 301])]);
}

/// Each pair of devices sums its counts, and goes on doubling that until it reaches 10.
#[test]
fn groups_may_leave_a_loop_at_different_passes() {
    let text = format!(
        r#"sdy.mesh @mesh = <["x"=2, "y"=2]>
        func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {{
          %y = sdy.manual_computation(%x) in_shardings=[<@mesh, [{{"x", "y"}}]>] out_shardings=[<@mesh, [{{"y", "x"}}]>]
              manual_axes={{"x", "y"}} (%tile: tensor<1xi32>) {{
            %first = stablehlo.reshape %tile : (tensor<1xi32>) -> tensor<i32>
            %ten = stablehlo.constant dense<10> : tensor<i32>
            %last = stablehlo.while(%count = %first) : tensor<i32> cond {{
              %more = stablehlo.compare LT, %count, %ten : (tensor<i32>, tensor<i32>) -> tensor<i1>
              stablehlo.return %more : tensor<i1>
            }} do {{
              %sum = "stablehlo.all_reduce"(%count) {SUM} {{replica_groups = dense<[[0, 1], [2, 3]]> : tensor<2x2xi64>,
                channel_handle = #stablehlo.channel_handle<handle = 1, type = 1>, use_global_device_ids}} : (tensor<i32>) -> tensor<i32>
              stablehlo.return %sum : tensor<i32>
            }}
            %out = stablehlo.reshape %last : (tensor<i32>) -> tensor<1xi32>
            sdy.return %out : tensor<1xi32>
          }} : (tensor<4xi32>) -> tensor<4xi32>
          return %y : tensor<4xi32>
        }}"#
    );
    assert_eq!(run(&text, &[Tensor::vector(vec![1, 2, 5, 6])]).unwrap(), [Tensor::vector(vec![12, 11, 12, 11])]);
}

#[test]
fn a_matmul_is_divided_by_its_operands_shardings() {
    let partition = |lhs: &str, rhs: &str| {
        let text = format!(
            r#"sdy.mesh @mesh = <["x"=2]>
            func.func @main(%a: tensor<4x6xf32> {{sdy.sharding = #sdy.sharding<@mesh, {lhs}>}},
                            %b: tensor<6x8xf32> {{sdy.sharding = #sdy.sharding<@mesh, {rhs}>}}) -> tensor<4x8xf32> {{
              %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0] : (tensor<4x6xf32>, tensor<6x8xf32>) -> tensor<4x8xf32>
              return %c : tensor<4x8xf32>
            }}"#
        );
        let own = Module::parse(&text).unwrap().partition(Devices::new(vec![0, 1], 1).unwrap()).unwrap();
        let dot = own.computation.instructions().iter().find(|it| matches!(it.op, Op::Dot { .. })).unwrap();
        let [lhs, rhs] = [0, 1].map(|side| own.computation.shape(dot.operands[side]));
        (format!("{lhs} {rhs} -> {}", own.results[0].tile), own.has_exchanges, own.gathers.len())
    };
    let [rows, columns, whole] = [r#"[{"x"}, {}]"#, r#"[{}, {"x"}]"#, "[{}, {}]"];
    assert_eq!(partition(rows, whole), ("f32[2,6] f32[6,8] -> f32[2,8]".into(), false, 0));
    assert_eq!(partition(columns, rows), ("f32[4,3] f32[3,8] -> f32[4,8]".into(), true, 0));
    assert_eq!(partition(rows, columns), ("f32[4,6] f32[6,4] -> f32[4,4]".into(), true, 1));
}

#[test]
fn a_program_that_needs_no_devices_runs_as_one_whatever_it_declares() {
    let text = r#"module attributes {mhlo.num_replicas = 2 : i32} {
      sdy.mesh @mesh = <"x"=2>
      func.func @main(%x: tensor<2xi32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}], later=max{"y"}>}) -> tensor<2xi32> {
        return %x : tensor<2xi32>
      }
    }"#;
    assert_eq!(run(text, &[Tensor::vector(vec![1, 2])]).unwrap(), [Tensor::vector(vec![1, 2])]);
}
