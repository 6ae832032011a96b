description: The providers of management.yaml, for the Cluster API operator
