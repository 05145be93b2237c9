"""The base of our components, which names their children so that each can be used many times."""

import pulumi


class Component(pulumi.ComponentResource):
    """A resource's URN holds its parents' types but not their names. So a child is `NAME-part`."""

    def __init__(
        self, kind: str, name: str, opts: pulumi.ResourceOptions | None, prefix: str | None = None
    ) -> None:
        super().__init__(kind, name, None, opts)
        if opts and isinstance(opts.parent, Component) and prefix is None:
            prefix = opts.parent.prefix
        self.prefix: str = f"{name}-" if prefix is None else prefix
        """The name prefix of the top-level component."""

    def part(self, name: str) -> str:
        return self.prefix + name

    def after(self, *first: pulumi.Resource) -> pulumi.ResourceOptions:
        """The options of a child that waits for these resources."""
        return pulumi.ResourceOptions(parent=self, depends_on=first)


def part(opts: pulumi.ResourceOptions | None, name: str) -> str:
    """The name of a resource that is made with these options."""
    return opts.parent.part(name) if opts and isinstance(opts.parent, Component) else name


def formerly(
    old_name: str, name: str, opts: pulumi.ResourceOptions | None
) -> pulumi.ResourceOptions:
    """The options of a resource that release 0.1.0 knew by another name."""
    aliases = [pulumi.Alias(name=old_name)] if old_name != name else None
    return pulumi.ResourceOptions.merge(opts, pulumi.ResourceOptions(aliases=aliases))
