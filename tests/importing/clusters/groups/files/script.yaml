apiVersion: v1
kind: ConfigMap
metadata: {name: script}
data:
  run: echo $HOME
