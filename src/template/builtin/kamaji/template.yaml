description: A control plane hosted by Kamaji, and the configs of its workers
