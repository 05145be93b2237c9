apiVersion: v1alpha1
kind: KmsgLogConfig
name: "{{ .ClusterConfig.ClusterName }}"
url: tcp://192.0.2.5:514/
