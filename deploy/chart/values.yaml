# One leads, and the others stand by.
replicas: 2

image:
  repository: localhost/stockman
  # Default: the chart's appVersion.
  tag: ""
  pullSecrets: []

# It leads to the leader.
service:
  type: LoadBalancer
  annotations: {}
  # Machines call this port. Name it in each Site's managerUrl.
  agentsPort: 8443

# The SECA and GKE On-Prem APIs and tenants' console, on the Service's port 443.
tenants:
  enabled: false
  # Default: a certificate from the manager's own authority.
  tlsSecret: ""

# Commands with --kubeconfig, and the operators' console, on the Service's port 6444.
operators:
  # The name or address at which other hosts reach the Service. Without one, that port is closed.
  host: ""

# More flags for `serve`, such as --oidc-issuer.
extraArgs: []

resources:
  requests: {cpu: 100m, memory: 256Mi}

nodeSelector: {}
tolerations: []

# For what the manager may not touch by default, such as an outside controller's remediation requests.
extraRules: []
