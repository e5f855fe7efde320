// Ops of the first version of VHLO. `first.mlirbc` and `first.current.mlirbc` are this file in versions 0.9.0 and 1.25.3.

func.func @booleans() {
  %all = stablehlo.constant dense<true> : tensor<3xi1>
  %some = stablehlo.constant dense<[true, false, true]> : tensor<3xi1>
  %r = stablehlo.xor %all, %some : tensor<3xi1>
  %expected = stablehlo.constant dense<[false, true, false]> : tensor<3xi1>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<3xi1>, tensor<3xi1>) -> ()
  return
}

func.func @narrow_types() {
  %i = stablehlo.constant dense<[-8, 7]> : tensor<2xi4>
  %h = stablehlo.constant dense<[0.5, 0xBF80]> : tensor<2xbf16>
  %f = stablehlo.convert %i : (tensor<2xi4>) -> tensor<2xbf16>
  %r = stablehlo.multiply %f, %h : tensor<2xbf16>
  %expected = stablehlo.constant dense<[-4.0, -7.0]> : tensor<2xbf16>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<2xbf16>, tensor<2xbf16>) -> ()
  return
}

func.func @total_order() {
  %x = stablehlo.constant dense<[-0.0, 1.0]> : tensor<2xf32>
  %y = stablehlo.constant dense<"0x000000000000C07F"> : tensor<2xf32>
  %r = stablehlo.compare LT, %x, %y, TOTALORDER : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xi1>
  %expected = stablehlo.constant dense<true> : tensor<2xi1>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<2xi1>, tensor<2xi1>) -> ()
  return
}

func.func @views() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %t = stablehlo.transpose %m, dims = [1, 0] : (tensor<2x3xi32>) -> tensor<3x2xi32>
  %v = stablehlo.reverse %t, dims = [1] : tensor<3x2xi32>
  %s = stablehlo.slice %v [0:3:2, 0:2] : (tensor<3x2xi32>) -> tensor<2x2xi32>
  %r = stablehlo.reshape %s : (tensor<2x2xi32>) -> tensor<4xi32>
  %expected = stablehlo.constant dense<[4, 1, 6, 3]> : tensor<4xi32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<4xi32>, tensor<4xi32>) -> ()
  return
}

func.func @pad() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r = stablehlo.pad %m, %zero, low = [-1, 1], high = [0, 0], interior = [0, 1] : (tensor<2x3xi32>, tensor<i32>) -> tensor<1x6xi32>
  %expected = stablehlo.constant dense<[[0, 4, 0, 5, 0, 6]]> : tensor<1x6xi32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<1x6xi32>, tensor<1x6xi32>) -> ()
  return
}

func.func @iota() {
  %i = stablehlo.iota dim = 0 : tensor<2xui8>
  %b = stablehlo.broadcast_in_dim %i, dims = [1] : (tensor<2xui8>) -> tensor<1x2xui8>
  %r = stablehlo.concatenate %b, %b, dim = 1 : (tensor<1x2xui8>, tensor<1x2xui8>) -> tensor<1x4xui8>
  %expected = stablehlo.constant dense<[[0, 1, 0, 1]]> : tensor<1x4xui8>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<1x4xui8>, tensor<1x4xui8>) -> ()
  return
}

func.func @dynamic_slice_clamps() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %far = stablehlo.constant dense<9> : tensor<i32>
  %r = stablehlo.dynamic_slice %m, %far, %far, sizes = [1, 2] : (tensor<2x3xi32>, tensor<i32>, tensor<i32>) -> tensor<1x2xi32>
  %expected = stablehlo.constant dense<[[5, 6]]> : tensor<1x2xi32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<1x2xi32>, tensor<1x2xi32>) -> ()
  return
}

func.func @dot() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %w = stablehlo.constant dense<[[1, 10], [100, 1000]]> : tensor<2x2xi32>
  %r = stablehlo.dot_general %m, %w, contracting_dims = [0] x [1], precision = [DEFAULT, HIGHEST] : (tensor<2x3xi32>, tensor<2x2xi32>) -> tensor<3x2xi32>
  %expected = stablehlo.constant dense<[[41, 4100], [52, 5200], [63, 6300]]> : tensor<3x2xi32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<3x2xi32>, tensor<3x2xi32>) -> ()
  return
}

func.func @convolution() {
  %x = stablehlo.constant dense<[[[1.0], [2.0], [3.0]]]> : tensor<1x3x1xf32>
  %w = stablehlo.constant dense<[[[1.0, 10.0]]]> : tensor<1x1x2xf32>
  %r = stablehlo.convolution(%x, %w) dim_numbers = [b, 0, f]x[o, i, 0]->[b, f, 0], window = {stride = [2], pad = [[1, 2]], lhs_dilate = [2], rhs_dilate = [3], reverse = [true]} {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x3x1xf32>, tensor<1x1x2xf32>) -> tensor<1x1x3xf32>
  %expected = stablehlo.constant dense<[[[2.0, 3.0, 0.0]]]> : tensor<1x1x3xf32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<1x1x3xf32>, tensor<1x1x3xf32>) -> ()
  return
}

func.func @reduce() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r = stablehlo.reduce(%m init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<2x3xi32>, tensor<i32>) -> tensor<2xi32>
  %expected = stablehlo.constant dense<[6, 15]> : tensor<2xi32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<2xi32>, tensor<2xi32>) -> ()
  return
}

func.func @reduce_window() {
  %x = stablehlo.constant dense<[1, 2, 4]> : tensor<3xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r = "stablehlo.reduce_window"(%x, %zero) <{base_dilations = array<i64: 2>, padding = dense<[[0, 1]]> : tensor<1x2xi64>, window_dimensions = array<i64: 3>, window_strides = array<i64: 1>}> ({
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %s = stablehlo.add %p, %q : tensor<i32>
    stablehlo.return %s : tensor<i32>
  }) : (tensor<3xi32>, tensor<i32>) -> tensor<4xi32>
  %expected = stablehlo.constant dense<[3, 2, 6, 4]> : tensor<4xi32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<4xi32>, tensor<4xi32>) -> ()
  return
}

func.func @select_and_scatter() {
  %x = stablehlo.constant dense<[1, 5, 2, 0]> : tensor<4xi32>
  %g = stablehlo.constant dense<[10, 20, 40]> : tensor<3xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r = "stablehlo.select_and_scatter"(%x, %g, %zero) <{window_dimensions = array<i64: 2>}> ({
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %s = stablehlo.compare GE, %p, %q : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %s : tensor<i1>
  }, {
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %s = stablehlo.add %p, %q : tensor<i32>
    stablehlo.return %s : tensor<i32>
  }) : (tensor<4xi32>, tensor<3xi32>, tensor<i32>) -> tensor<4xi32>
  %expected = stablehlo.constant dense<[0, 30, 40, 0]> : tensor<4xi32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<4xi32>, tensor<4xi32>) -> ()
  return
}

func.func @sort() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %r = "stablehlo.sort"(%m) <{dimension = -1 : i64, is_stable = true}> ({
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %s = stablehlo.compare GT, %p, %q : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %s : tensor<i1>
  }) : (tensor<2x3xi32>) -> tensor<2x3xi32>
  %expected = stablehlo.constant dense<[[3, 2, 1], [6, 5, 4]]> : tensor<2x3xi32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<2x3xi32>, tensor<2x3xi32>) -> ()
  return
}

func.func @gather() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %i = stablehlo.constant dense<[2, 0]> : tensor<2xi64>
  %r = "stablehlo.gather"(%m, %i) <{dimension_numbers = #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [1], start_index_map = [1], index_vector_dim = 1>, slice_sizes = array<i64: 2, 1>}> : (tensor<2x3xi32>, tensor<2xi64>) -> tensor<2x2xi32>
  %expected = stablehlo.constant dense<[[3, 6], [1, 4]]> : tensor<2x2xi32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<2x2xi32>, tensor<2x2xi32>) -> ()
  return
}

func.func @scatter_skips_what_is_outside() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %i = stablehlo.constant dense<[1, 2]> : tensor<2xi32>
  %r = "stablehlo.scatter"(%m, %i, %m) <{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %s = stablehlo.add %p, %q : tensor<i32>
    stablehlo.return %s : tensor<i32>
  }) : (tensor<2x3xi32>, tensor<2xi32>, tensor<2x3xi32>) -> tensor<2x3xi32>
  %expected = stablehlo.constant dense<[[1, 2, 3], [5, 7, 9]]> : tensor<2x3xi32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<2x3xi32>, tensor<2x3xi32>) -> ()
  return
}

func.func @loop_reads_outer_values() {
  %three = stablehlo.constant dense<3> : tensor<i32>
  %nine = stablehlo.multiply %three, %three : tensor<i32>
  %r = stablehlo.while(%n = %three) : tensor<i32>
  cond {
    %go = stablehlo.compare LE, %n, %nine, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %next = func.call @twice(%n) : (tensor<i32>) -> tensor<i32>
    stablehlo.return %next : tensor<i32>
  }
  %expected = stablehlo.constant dense<12> : tensor<i32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<i32>, tensor<i32>) -> ()
  return
}

func.func @case_out_of_range() {
  %i = stablehlo.constant dense<-1> : tensor<i32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %r = "stablehlo.case"(%i) ({
    stablehlo.return %zero : tensor<i32>
  }, {
    %n = stablehlo.negate %i : tensor<i32>
    stablehlo.return %n : tensor<i32>
  }) : (tensor<i32>) -> tensor<i32>
  %expected = stablehlo.constant dense<1> : tensor<i32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<i32>, tensor<i32>) -> ()
  return
}

func.func @tuples_and_tokens() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %token = stablehlo.after_all : !stablehlo.token
  %t = stablehlo.tuple %m, %token, %zero : tuple<tensor<2x3xi32>, !stablehlo.token, tensor<i32>>
  %r = stablehlo.get_tuple_element %t[2] : (tuple<tensor<2x3xi32>, !stablehlo.token, tensor<i32>>) -> tensor<i32>
  %expected = stablehlo.constant dense<0> : tensor<i32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<i32>, tensor<i32>) -> ()
  return
}

func.func @triangular_solve() {
  %a = stablehlo.constant dense<[[4.0, 2.0], [2.0, 5.0]]> : tensor<2x2xf64>
  %b = stablehlo.constant dense<[[5.0], [2.0]]> : tensor<2x1xf64>
  %l = stablehlo.cholesky %a, lower = true : tensor<2x2xf64>
  %r = "stablehlo.triangular_solve"(%l, %b) <{left_side = true, lower = true, transpose_a = #stablehlo<transpose TRANSPOSE>, unit_diagonal = false}> : (tensor<2x2xf64>, tensor<2x1xf64>) -> tensor<2x1xf64>
  %expected = stablehlo.constant dense<[[2.0], [1.0]]> : tensor<2x1xf64>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<2x1xf64>, tensor<2x1xf64>) -> ()
  return
}

func.func @batch_norm() {
  %x = stablehlo.constant dense<[[5.0]]> : tensor<1x1xf32>
  %one = stablehlo.constant dense<1.0> : tensor<1xf32>
  %r = "stablehlo.batch_norm_inference"(%x, %one, %one, %one, %one) <{epsilon = 3.0 : f32, feature_index = 1 : i64}> : (tensor<1x1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x1xf32>
  %expected = stablehlo.constant dense<3.0> : tensor<1x1xf32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<1x1xf32>, tensor<1x1xf32>) -> ()
  return
}

func.func @reduce_precision() {
  %x = stablehlo.constant dense<[1.375, 100.0]> : tensor<2xf32>
  %r = stablehlo.reduce_precision %x, format = e3m1 : tensor<2xf32>
  %expected = stablehlo.constant dense<[1.5, 0x7F800000]> : tensor<2xf32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<2xf32>, tensor<2xf32>) -> ()
  return
}

func.func @complex() {
  %z = stablehlo.constant dense<(3.0, -4.0)> : tensor<complex<f32>>
  %r = stablehlo.multiply %z, %z : tensor<complex<f32>>
  %expected = stablehlo.constant dense<(-7.0, -24.0)> : tensor<complex<f32>>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<complex<f32>>, tensor<complex<f32>>) -> ()
  return
}

func.func @quantized() {
  %x = stablehlo.constant dense<[1.3, 99.0]> : tensor<2xf32>
  %q = stablehlo.uniform_quantize %x : (tensor<2xf32>) -> tensor<2x!quant.uniform<i8:f32, 0.5:-2>>
  %r = stablehlo.uniform_dequantize %q : (tensor<2x!quant.uniform<i8:f32, 0.5:-2>>) -> tensor<2xf32>
  %expected = stablehlo.constant dense<[1.5, 64.5]> : tensor<2xf32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<2xf32>, tensor<2xf32>) -> ()
  return
}

func.func @one_process() {
  %m = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %r = "stablehlo.all_reduce"(%m) <{replica_groups = dense<0> : tensor<1x1xi64>}> ({
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %s = stablehlo.add %p, %q : tensor<i32>
    stablehlo.return %s : tensor<i32>
  }) : (tensor<2x3xi32>) -> tensor<2x3xi32>
  %expected = stablehlo.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  stablehlo.custom_call @check.expect_eq(%r, %expected) {has_side_effect = true} : (tensor<2x3xi32>, tensor<2x3xi32>) -> ()
  return
}

func.func private @twice(%x: tensor<i32>) -> tensor<i32> {
  %r = stablehlo.add %x, %x : tensor<i32>
  return %r : tensor<i32>
}
