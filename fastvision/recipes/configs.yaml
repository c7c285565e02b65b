resnet8_folder:
  model: resnet8
  image_size: 64
  num_epochs: 10
  micro_batch_size: 16
  optimizer: adamw
  learning_rate: 0.005
  warmup_epochs: 1
  weight_decay: 0.01

resnet18_fine_tune:
  extends: resnet8_folder
  model: timm/resnet18.a1_in1k
  pretrained: true
  image_size: 224
  num_epochs: 5
  learning_rate: 0.0005

resnet8_fashion_mnist:
  model: resnet8
  dataset: fashion_mnist
  image_size: 28
  augmentation: none
  num_epochs: 3
  global_batch_size: 64
  micro_batch_size: 32
  optimizer: adamw
  learning_rate: 0.01
  warmup_epochs: 0.2
  weight_decay: 0.02
  label_smoothing: 0.05

resnet8_mnist:
  extends: resnet8_fashion_mnist
  dataset: mnist

resnet20_cifar10:
  model: resnet20
  dataset: cifar10
  image_size: 32
  augmentation: shift_flip
  num_epochs: 160
  global_batch_size: 128
  micro_batch_size: 32
  learning_rate: 0.1
  lr_schedule: stepped
  l2_regularization: 1.0e-4

resnet56_cifar100:
  extends: resnet20_cifar10
  model: resnet56
  dataset: cifar100

resnet50_imagenet:
  model: resnet50
  num_classes: 1000
  image_size: 224
  num_epochs: 100
  global_batch_size: 8192
  micro_batch_size: 32
  learning_rate: 3.2 # 0.1 for each 256 images
  momentum: 0.9
  lr_schedule: cosine
  warmup_epochs: 5
  l2_regularization: 1.0e-4
  label_smoothing: 0.1
