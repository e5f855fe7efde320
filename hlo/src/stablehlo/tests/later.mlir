// What later versions of VHLO added. `later.mlirbc` is this file as a portable artifact of version 1.25.3.

sdy.mesh @mesh = <[]>

func.func @quantized_per_axis() {
  %x = stablehlo.constant dense<[-9.0, 99.0]> : tensor<2xf32>
  %q = stablehlo.uniform_quantize %x : (tensor<2xf32>) -> tensor<2x!quant.uniform<u8<1:200>:f32:0, {0.5:3, 0.25:7}>>
  %r = stablehlo.uniform_dequantize %q : (tensor<2x!quant.uniform<u8<1:200>:f32:0, {0.5:3, 0.25:7}>>) -> tensor<2xf32>
  %expected = stablehlo.constant dense<[-1.0, 48.25]> : tensor<2xf32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<2xf32>, tensor<2xf32>) -> ()
  return
}

func.func @batched_gather() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %i = stablehlo.constant dense<[2, 0]> : tensor<2xi32>
  %r = "stablehlo.gather"(%m, %i) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [1], operand_batching_dims = [0], start_indices_batching_dims = [0], start_index_map = [1], index_vector_dim = 1>, slice_sizes = array<i64: 1, 1>}> : (tensor<2x3xi32>, tensor<2xi32>) -> tensor<2xi32>
  %expected = stablehlo.constant dense<[3, 4]> : tensor<2xi32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<2xi32>, tensor<2xi32>) -> ()
  return
}

func.func @composite() {
  %x = stablehlo.constant dense<21> : tensor<i32>
  %r = stablehlo.composite "my.twice" %x {decomposition = @twice} : (tensor<i32>) -> tensor<i32>
  %expected = stablehlo.constant dense<42> : tensor<i32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<i32>, tensor<i32>) -> ()
  return
}

func.func @fma_rounds_once() {
  %x = stablehlo.constant dense<4097.0> : tensor<f32>
  %z = stablehlo.constant dense<-16785408.0> : tensor<f32>
  %r = stablehlo.fma %x, %x, %z : tensor<f32>
  %expected = stablehlo.constant dense<1.0> : tensor<f32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<f32>, tensor<f32>) -> ()
  return
}

func.func @base_two() {
  %x = stablehlo.constant dense<[8.0, 0.5]> : tensor<2xf32>
  %l = stablehlo.log2 %x : tensor<2xf32>
  %s = stablehlo.add %l, %l : tensor<2xf32>
  %r = stablehlo.exp2 %s : tensor<2xf32>
  %expected = stablehlo.constant dense<[64.0, 0.25]> : tensor<2xf32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<2xf32>, tensor<2xf32>) -> ()
  return
}

func.func @smallest_types() {
  %x = stablehlo.constant dense<[-6.0, 1.5]> : tensor<2xf4E2M1FN>
  %r = stablehlo.convert %x : (tensor<2xf4E2M1FN>) -> tensor<2xi2>
  %expected = stablehlo.constant dense<[-2, 1]> : tensor<2xi2>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<2xi2>, tensor<2xi2>) -> ()
  return
}

func.func @shardings() {
  %x = stablehlo.constant dense<7> : tensor<2xi32>
  %r = sdy.sharding_constraint %x <@mesh, [{}]> : tensor<2xi32>
  %expected = stablehlo.constant dense<7> : tensor<2xi32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<2xi32>, tensor<2xi32>) -> ()
  return
}

func.func private @twice(%x: tensor<i32>) -> tensor<i32> {
  %r = stablehlo.add %x, %x : tensor<i32>
  return %r : tensor<i32>
}
