machine:
  network:
    nameservers: [192.0.2.53]
  time:
    servers: [192.0.2.123]
