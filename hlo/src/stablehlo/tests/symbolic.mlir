// The sums of neighbouring pairs, for any even length.
func.func public @main(%x: tensor<?xi32>) -> tensor<?xi32> {
  %length = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xi32>) -> tensor<i32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %two = stablehlo.constant dense<2> : tensor<i32>
  %rest = stablehlo.remainder %length, %two : tensor<i32>
  %is_even = stablehlo.compare EQ, %rest, %zero, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
  stablehlo.custom_call @shape_assertion(%is_even, %length) {error_message = "{0} is odd", has_side_effect = true} : (tensor<i1>, tensor<i32>) -> ()
  %half = stablehlo.divide %length, %two : tensor<i32>
  %pairs = call @pairs(%half, %x) : (tensor<i32>, tensor<?xi32>) -> tensor<?x2xi32>
  %sums = stablehlo.reduce(%pairs init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<?x2xi32>, tensor<i32>) -> tensor<?xi32>
  return %sums : tensor<?xi32>
}

func.func private @pairs(%half: tensor<i32>, %x: tensor<?xi32>) -> tensor<?x2xi32> {
  %rows = stablehlo.reshape %half : (tensor<i32>) -> tensor<1xi32>
  %columns = stablehlo.constant dense<2> : tensor<1xi32>
  %shape = stablehlo.concatenate %rows, %columns, dim = 0 : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
  %pairs = stablehlo.dynamic_reshape %x, %shape : (tensor<?xi32>, tensor<2xi32>) -> tensor<?x2xi32>
  return %pairs : tensor<?x2xi32>
}
