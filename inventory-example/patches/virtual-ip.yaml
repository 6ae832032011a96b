# The control-plane machines share the endpoint's address.
machine:
  network:
    interfaces:
      - interface: eth0
        vip: {ip: "${network.endpoint}"}
