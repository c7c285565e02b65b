"""What the models of both frameworks share."""

CIFAR_DEPTHS = {f"resnet{depth}": (depth - 2) // 6 for depth in (8, 20, 32, 44, 56)}  # blocks in each of three stages
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # by which their input is normalised
