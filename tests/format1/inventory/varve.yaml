format: 1
layers: ["regions/{region}"]
