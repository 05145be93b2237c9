  talos-stack:dns:
    domain: $name.example.com # CHANGE
    provider: manual # or cloudflare, powerdns or rfc2136, which also give a wildcard certificate
  talos-stack:addons:
    certManager:
      email: ops@example.com # CHANGE
    # metricsServer: {}
    # flux: {repository: "https://github.com/example/fleet", path: clusters/$name}
