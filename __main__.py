"""The Pulumi program: one stack file in, one cluster out."""

from talos_stack import Cluster, load_stack, tune_process

tune_process()
settings, secrets = load_stack()
Cluster(settings, secrets).export()
