# The fields that each message has. A name that ends in ! is required, a list holds its items' shape,
# and `output` is accepted and dropped. A test holds this against Google's description of the API.
parts:
  - &authorization {adminUsers: [{username!: text}]}
  - &binaryAuthorization {evaluationMode: EVALUATION_MODE_UNSPECIFIED|DISABLED|PROJECT_SINGLETON_POLICY_ENFORCE}
  - &switch {enabled: bool}
  - &vips {controlPlaneVip: text, ingressVip: text}
  - &addressPools [{pool!: text, addresses!: [text], avoidBuggyIps: bool, manualAssign: bool}]
  - &ipBlock {gateway: text, netmask: text, ips: [{hostname: text, ip: text}]}
  - &ranges {podAddressCidrBlocks!: [text], serviceAddressCidrBlocks!: [text]}
  - &taints [{key: text, value: text, effect: EFFECT_UNSPECIFIED|NO_SCHEDULE|PREFER_NO_SCHEDULE|NO_EXECUTE}]
  - &localVolumes {path!: text, storageClass!: text}
  - &hosts
    nodeConfigs!: [{nodeIp: text, labels: map}]
    labels: map
    taints: *taints
    operatingSystem: OPERATING_SYSTEM_UNSPECIFIED|LINUX
    kubeletConfig: {registryBurst: int32, registryPullQps: int32, serializeImagePullsDisabled: bool}
  - &resource
    name: text
    etag: text
    annotations: map
    uid: output
    state: output
    status: output
    reconciling: output
    createTime: output
    updateTime: output
    deleteTime: output
  - &cluster
    adminClusterMembership!: text
    description: text
    binaryAuthorization: *binaryAuthorization
    adminClusterName: output
    endpoint: output
    fleet: output
    localName: output
    validationCheck: output

VmwareCluster:
  <<: [*resource, *cluster]
  onPremVersion!: text
  controlPlaneNode:
    cpus: int64
    memory: int64
    replicas: int64
    autoResizeConfig: *switch
    vsphereConfig: {datastore: text, storagePolicyName: text}
  networkConfig:
    <<: *ranges
    controlPlaneV2Config: {controlPlaneIpBlock: *ipBlock}
    dhcpIpConfig: *switch
    hostConfig: {dnsSearchDomains: [text], dnsServers: [text], ntpServers: [text]}
    staticIpConfig: {ipBlocks: [*ipBlock]}
    vcenterNetwork: text
  loadBalancer:
    vipConfig: *vips
    f5Config: {address: text, partition: text, snatPool: text}
    manualLbConfig:
      controlPlaneNodePort: int32
      ingressHttpNodePort: int32
      ingressHttpsNodePort: int32
      konnectivityServerNodePort: int32
    metalLbConfig: {addressPools!: *addressPools}
    seesawConfig: output
  vcenter:
    address: output
    caCertData: text
    cluster: text
    datacenter: text
    datastore: text
    folder: text
    resourcePool: text
    storagePolicyName: text
  antiAffinityGroups: {aagConfigDisabled: bool}
  authorization: *authorization
  autoRepairConfig: *switch
  dataplaneV2: {advancedNetworking: bool, dataplaneV2Enabled: bool, forwardMode: text, windowsDataplaneV2Enabled: bool}
  disableBundledIngress: bool
  enableAdvancedCluster: bool
  enableControlPlaneV2: bool
  storage: {vsphereCsiDisabled: bool}
  upgradePolicy: {controlPlaneOnly: bool}
  vmTrackingEnabled: bool

VmwareNodePool:
  <<: *resource
  displayName: text
  onPremVersion: text
  nodePoolAutoscaling: {minReplicas: int32, maxReplicas: int32}
  config!:
    replicas: int64
    cpus: int64
    memoryMb: int64
    bootDiskSizeGb: int64
    imageType!: text
    image: text
    labels: map
    taints: *taints
    enableLoadBalancer: bool
    vsphereConfig: {datastore: text, hostGroups: [text], tags: [{category: text, tag: text}]}
  validationCheck:
    option: OPTIONS_UNSPECIFIED|SKIP_VALIDATION_CHECK_BLOCKING|SKIP_VALIDATION_ALL
    scenario: output
    status: output

BareMetalCluster:
  <<: [*resource, *cluster]
  bareMetalVersion!: text
  controlPlane!:
    controlPlaneNodePoolConfig!: {nodePoolConfig!: *hosts}
    apiServerArgs: [{argument!: text, value!: text}]
  networkConfig!:
    islandModeCidr: *ranges
    advancedNetworking: bool
    multipleNetworkInterfacesConfig: *switch
    srIovConfig: *switch
  loadBalancer!:
    vipConfig: *vips
    portConfig: {controlPlaneLoadBalancerPort: int32}
    manualLbConfig: *switch
    metalLbConfig: {addressPools!: *addressPools, loadBalancerNodePoolConfig: {nodePoolConfig: *hosts}}
    bgpLbConfig:
      asn!: int64
      addressPools!: *addressPools
      bgpPeerConfigs!: [{asn!: int64, ipAddress!: text, controlPlaneNodes: [text]}]
      loadBalancerNodePoolConfig: {nodePoolConfig: *hosts}
  storage!:
    lvpNodeMountsConfig!: *localVolumes
    lvpShareConfig!: {lvpConfig!: *localVolumes, sharedPathPvCount: int32}
  clusterOperations: {enableApplicationLogs: bool}
  maintenanceConfig: {maintenanceAddressCidrBlocks!: [text]}
  nodeAccessConfig: {loginUser: text}
  nodeConfig: {containerRuntime: CONTAINER_RUNTIME_UNSPECIFIED|CONTAINERD, maxPodsPerNode: int64}
  osEnvironmentConfig: {packageRepoExcluded: bool}
  proxy: {uri!: text, noProxy: [text]}
  securityConfig: {authorization: *authorization}
  upgradePolicy: {policy: NODE_POOL_POLICY_UNSPECIFIED|SERIAL|CONCURRENT, pause: output}
  localNamespace: output
  maintenanceStatus: output

BareMetalNodePool:
  <<: *resource
  displayName: text
  nodePoolConfig!: *hosts
  upgradePolicy: {parallelUpgradeConfig: {concurrentNodes: int32, minimumAvailableNodes: int32}}

# Of admin clusters, only what can be changed here.
VmwareAdminCluster:
  <<: *resource
  description: text
  onPremVersion: text
  fleet: output
  platformConfig: {requiredPlatformVersion: text, platformVersion: output, bundles: output, status: output}

BareMetalAdminCluster:
  <<: *resource
  description: text
  bareMetalVersion: text
  fleet: output

EnrollVmwareAdminClusterRequest: {membership!: text, vmwareAdminClusterId: text}
EnrollBareMetalAdminClusterRequest: {membership!: text, bareMetalAdminClusterId: text}

# The flat Anthos document, which is no message of the API.
Flat:
  name!: text
  description: text
  onPremVersion: text
  adminClusterMembership: text
  controlPlaneNode: {cpus: int64, memory: int64, replicas: int64}
  networkConfig: {podAddressCidrBlocks: [text], serviceAddressCidrBlocks: [text]}
  nodePools:
    - {name!: text, displayName: text, cpus: int64, memoryMb: int64, replicas: int64, imageType: text, state: output}
  state: output
  endpoint: output
  createTime: output
  updateTime: output
