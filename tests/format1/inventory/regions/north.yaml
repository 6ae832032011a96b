vars: {dns: 127.0.0.53}
