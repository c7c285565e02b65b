# fastvision bench --spec benchmarks/recipes.yaml
resnet8_torch:
  extends: resnet8_fashion_mnist
  synthetic_data: host
  num_processes: 2

resnet8_tensorflow:
  extends: resnet8_torch
  framework: tensorflow

resnet50_torch:
  extends: resnet50_imagenet
  synthetic_data: device
  micro_batch_size: 8
  gradient_accumulation: 1
  max_updates: 4
  logs_per_epoch: 20
