# A comment may name $anything.
machine:
  kubelet:
    nodeIP:
      validSubnets: [192.0.2.0/24]
