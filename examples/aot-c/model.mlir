// softmax(x * weights), for two rows of three features and four classes.
func.func @main(%x: tensor<2x3xf32>) -> tensor<2x4xf32> {
  %weights = stablehlo.constant dense<[[1.0, 0.0, -1.0, 0.5], [0.0, 1.0, 0.5, -1.0], [-1.0, 0.5, 1.0, 0.0]]> : tensor<3x4xf32>
  %logits = stablehlo.dot_general %x, %weights, contracting_dims = [1] x [0] : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  %scores = stablehlo.exponential %logits : tensor<2x4xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %totals = stablehlo.reduce(%scores init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<2x4xf32>, tensor<f32>) -> tensor<2xf32>
  %spread = stablehlo.broadcast_in_dim %totals, dims = [0] : (tensor<2xf32>) -> tensor<2x4xf32>
  %shares = stablehlo.divide %scores, %spread : tensor<2x4xf32>
  return %shares : tensor<2x4xf32>
}
