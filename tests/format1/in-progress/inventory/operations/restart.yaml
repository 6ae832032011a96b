id: restart
action: reboot
clusters: [rebooting, requested]
expires: 2999-01-01T00:00:00Z
