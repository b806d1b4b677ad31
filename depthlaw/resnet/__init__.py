"""The work behind `depthlaw resnet`: training, evaluating, embedding and searching."""
