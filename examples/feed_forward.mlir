// The feed-forward block of a transformer: layer normalisation, two dense layers around a GELU, and a residual sum.
func.func @main(%x: tensor<128x64xf32>, %up: tensor<64x256xf32>, %down: tensor<256x64xf32>) -> tensor<128x64xf32> {
  %mean = call @row_means(%x) : (tensor<128x64xf32>) -> tensor<128x64xf32>
  %centred = stablehlo.subtract %x, %mean : tensor<128x64xf32>
  %squares = stablehlo.multiply %centred, %centred : tensor<128x64xf32>
  %variance = call @row_means(%squares) : (tensor<128x64xf32>) -> tensor<128x64xf32>
  %epsilon = stablehlo.constant dense<1.0e-05> : tensor<128x64xf32>
  %padded = stablehlo.add %variance, %epsilon : tensor<128x64xf32>
  %scale = stablehlo.rsqrt %padded : tensor<128x64xf32>
  %normal = stablehlo.multiply %centred, %scale : tensor<128x64xf32>

  %wide = stablehlo.dot_general %normal, %up, contracting_dims = [1] x [0] : (tensor<128x64xf32>, tensor<64x256xf32>) -> tensor<128x256xf32>
  %slope = stablehlo.constant dense<1.702> : tensor<128x256xf32>
  %steep = stablehlo.multiply %wide, %slope : tensor<128x256xf32>
  %gate = stablehlo.logistic %steep : tensor<128x256xf32>
  %gelu = stablehlo.multiply %wide, %gate : tensor<128x256xf32>

  %narrow = stablehlo.dot_general %gelu, %down, contracting_dims = [1] x [0] : (tensor<128x256xf32>, tensor<256x64xf32>) -> tensor<128x64xf32>
  %y = stablehlo.add %x, %narrow : tensor<128x64xf32>
  return %y : tensor<128x64xf32>
}

func.func private @row_means(%x: tensor<128x64xf32>) -> tensor<128x64xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sums = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<128x64xf32>, tensor<f32>) -> tensor<128xf32>
  %share = stablehlo.constant dense<0.015625> : tensor<128xf32>
  %means = stablehlo.multiply %sums, %share : tensor<128xf32>
  %rows = stablehlo.broadcast_in_dim %means, dims = [0] : (tensor<128xf32>) -> tensor<128x64xf32>
  return %rows : tensor<128x64xf32>
}
