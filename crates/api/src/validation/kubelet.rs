//! The fields of a KubeletConfiguration. The kubelet itself only warns of one that it does not know.

use serde_json::Value;

use super::Problem;

/// A machine would not join, or be open to all, without Stockman's own values.
const RESERVED: &str = "apiVersion kind authentication authorization tlsCertFile tlsPrivateKeyFile \
    rotateCertificates serverTLSBootstrap containerRuntimeEndpoint cgroupDriver providerID \
    registerNode registerWithTaints";

type Shape = (&'static str, fn(&Value) -> bool, &'static str);

/// As of Kubernetes 1.34: what each must be, the test for that, and the fields.
const SHAPES: [Shape; 8] = [
    (
        "true or false",
        Value::is_boolean,
        "cgroupsPerQOS cpuCFSQuota enableContentionProfiling enableControllerAttachDetach \
         enableDebugFlagsHandler enableDebuggingHandlers enableProfilingHandler enableServer \
         enableSystemLogHandler enableSystemLogQuery failCgroupV1 failSwapOn kernelMemcgNotification \
         localStorageCapacityIsolation makeIPTablesUtilChains mergeDefaultEvictionSettings \
         protectKernelDefaults runOnce seccompDefault serializeImagePulls singleProcessOOMKill",
    ),
    (
        "a whole number",
        Value::is_i64,
        "containerLogMaxFiles containerLogMaxWorkers eventBurst eventRecordQPS \
         evictionMaxPodGracePeriod healthzPort imageGCHighThresholdPercent imageGCLowThresholdPercent \
         iptablesDropBit iptablesMasqueradeBit kubeAPIBurst kubeAPIQPS logging.verbosity maxOpenFiles \
         maxParallelImagePulls maxPods nodeLeaseDurationSeconds nodeStatusMaxImages oomScoreAdj \
         podPidsLimit podsPerCore port readOnlyPort registryBurst registryPullQPS \
         tracing.samplingRatePerMillion userNamespaces.idsPerPod",
    ),
    ("a number", Value::is_number, "memoryThrottlingFactor"),
    (
        "text",
        Value::is_string,
        "address cgroupRoot clusterDomain configMapAndSecretChangeDetectionStrategy \
         containerLogMaxSize containerLogMonitorInterval contentType cpuCFSQuotaPeriod \
         cpuManagerPolicy cpuManagerReconcilePeriod crashLoopBackOff.maxContainerRestartPeriod \
         evictionPressureTransitionPeriod fileCheckFrequency hairpinMode healthzBindAddress \
         httpCheckFrequency imageMaximumGCAge imageMinimumGCAge imagePullCredentialsVerificationPolicy \
         imageServiceEndpoint kubeReservedCgroup kubeletCgroups logging.flushFrequency logging.format \
         memoryManagerPolicy memorySwap.swapBehavior nodeStatusReportFrequency \
         nodeStatusUpdateFrequency podCIDR podLogsDir reservedSystemCPUs resolvConf \
         runtimeRequestTimeout showHiddenMetricsForVersion shutdownGracePeriod \
         shutdownGracePeriodCriticalPods staticPodPath staticPodURL streamingConnectionIdleTimeout \
         syncFrequency systemCgroups systemReservedCgroup tlsMinVersion topologyManagerPolicy \
         topologyManagerScope tracing.endpoint volumePluginDir volumeStatsAggPeriod",
    ),
    (
        "a list",
        Value::is_array,
        "allowedUnsafeSysctls clusterDNS enforceNodeAllocatable logging.vmodule \
         preloadedImagesVerificationAllowlist reservedMemory shutdownGracePeriodByPodPriority \
         tlsCipherSuites",
    ),
    (
        "a map of texts, with numbers in quotes",
        |own| own.as_object().is_some_and(|map| map.values().all(Value::is_string)),
        "cpuManagerPolicyOptions evictionHard evictionMinimumReclaim evictionSoft \
         evictionSoftGracePeriod kubeReserved qosReserved systemReserved topologyManagerPolicyOptions",
    ),
    (
        "a map of true or false",
        |own| own.as_object().is_some_and(|map| map.values().all(Value::is_boolean)),
        "featureGates",
    ),
    (
        "a map",
        Value::is_object,
        "crashLoopBackOff logging logging.options memorySwap staticPodURLHeader tracing userNamespaces",
    ),
];

pub fn kubelet(at: &str, settings: &Value) -> Result<(), Problem> {
    if !settings.is_object() {
        return Err(Problem::new(at, "this must be a map of the kubelet's fields"));
    }
    fields(at, "", settings)
}

fn fields(at: &str, parent: &str, settings: &Value) -> Result<(), Problem> {
    let known = || {
        SHAPES.iter().flat_map(|shape| shape.2.split_whitespace().map(move |name| (name, shape)))
    };
    for (name, value) in
        settings.as_object().into_iter().flatten().filter(|(_, own)| !own.is_null())
    {
        let path = format!("{parent}{name}");
        let wrong = |message: String| Err(Problem::new(format!("{at}.{path}"), message));
        if RESERVED.split_whitespace().any(|own| own == path) {
            return wrong("Stockman sets this itself; remove it".to_owned());
        }
        let Some((_, (expected, fits, _))) =
            known().find(|(own, _)| *own == path && !name.contains('.'))
        else {
            let nearest =
                known().map(|(own, _)| own).min_by_key(|own| strsim::osa_distance(own, &path));
            return wrong(format!(
                "the kubelet has no such field; the nearest is {:?}",
                nearest.unwrap_or_default()
            ));
        };
        if !fits(value) {
            return wrong(format!("this must be {expected}"));
        }
        let below = format!("{path}.");
        if known().any(|(own, _)| own.starts_with(&below)) {
            fields(at, &below, value)?;
        }
    }
    Ok(())
}
