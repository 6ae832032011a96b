description: Add-ons on Cluster API, as a ClusterResourceSet or a HelmChartProxy
