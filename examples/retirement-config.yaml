# The controller's configuration for retirement.yaml. Both URLs stand for your own.
actions:
  terminate: # in a cloud, use {provider-id}: another machine may take the name
    http: {url: "http://machines.example/{node}/terminate"}
  no-alerts:
    prometheus: {url: "http://prometheus.example:9090", query: 'ALERTS{alertstate="firing", severity="critical"}'}
