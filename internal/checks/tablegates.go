package checks

// gateChange is what one release did to feature gates. A program refuses to start if it is given a gate that was
// removed, or the other value of one that is locked.
type gateChange struct {
	removed, lockedOn, lockedOff []string
}

// gateChanges is by minor version. The entry for 1.27 also has the locks that came before it.
//
// Sources: for 1.29 to 1.34, what the released binaries accept, which a test repeats. Before that,
// pkg/features/kube_features.go of Kubernetes 1.26.15, 1.27.16 and 1.28.15, and of its apiserver, controller-manager and
// component-base modules. After it, test/compatibility_lifecycle/reference/versioned_feature_list.yaml of 1.35.4, 1.36.1 and 1.37.3.
var gateChanges = map[int]gateChange{
	27: {
		removed: []string{
			"CSIInlineVolume", "CSIMigration", "CSIMigrationAWS", "CSIMigrationAzureDisk", "ControllerManagerLeaderMigration",
			"DaemonSetUpdateSurge", "EphemeralContainers", "ExpandCSIVolumes", "ExpandInUsePersistentVolumes", "ExpandPersistentVolumes",
			"IPv6DualStack", "IdentifyPodOS", "LocalStorageCapacityIsolation", "NetworkPolicyEndPort", "StatefulSetMinReadySeconds",
		},
		lockedOn: []string{
			"AdvancedAuditing", "CPUManager", "CSIMigrationAzureFile", "CSIMigrationGCE", "CSIMigrationvSphere", "CSIStorageCapacity",
			"CronJobTimeZone", "DelegateFSGroupToCSIDriver", "DevicePlugins", "DisableAcceleratorUsageMetrics", "DownwardAPIHugePages",
			"DryRun", "EfficientWatchResumption", "EndpointSliceTerminatingCondition", "GRPCContainerProbe",
			"JobMutableNodeSchedulingDirectives", "JobTrackingWithFinalizers", "KubeletCredentialProviders",
			"LegacyServiceAccountTokenNoAutoGeneration", "MixedProtocolLBService", "OpenAPIV3", "PodSecurity", "RemoveSelfLink",
			"SeccompDefault", "ServerSideApply", "ServerSideFieldValidation", "ServiceIPStaticSubrange", "ServiceInternalTrafficPolicy",
			"TopologyManager", "WatchBookmark", "WindowsHostProcessContainers",
		},
	},
	28: {
		removed: []string{
			"AdvancedAuditing", "CSIMigrationGCE", "CSIStorageCapacity", "DelegateFSGroupToCSIDriver", "DevicePlugins",
			"DisableAcceleratorUsageMetrics", "DryRun", "EndpointSliceTerminatingCondition", "KubeletCredentialProviders",
			"MixedProtocolLBService", "NetworkPolicyStatus", "PodHasNetworkCondition", "PodSecurity", "ServiceIPStaticSubrange",
			"ServiceInternalTrafficPolicy", "UserNamespacesStatelessPodsSupport", "WindowsHostProcessContainers",
		},
		lockedOn: []string{
			"APISelfSubjectReview", "ExpandedDNSConfig", "IPTablesOwnershipCleanup", "KubeletPodResources",
			"KubeletPodResourcesGetAllocatable", "LegacyServiceAccountTokenTracking", "MinimizeIPTablesRestore",
			"NodeOutOfServiceVolumeDetach", "ProbeTerminationGracePeriod", "ProxyTerminatingEndpoints", "RetroactiveDefaultStorageClass",
		},
		lockedOff: []string{"ExperimentalHostUserNamespaceDefaulting"},
	},
	29: {
		removed: []string{
			"CSIMigrationvSphere", "CronJobTimeZone", "DownwardAPIHugePages", "GRPCContainerProbe", "JobMutableNodeSchedulingDirectives",
			"JobTrackingWithFinalizers", "LegacyServiceAccountTokenNoAutoGeneration", "MultiCIDRRangeAllocator", "OpenAPIV3",
			"ProbeTerminationGracePeriod", "RetroactiveDefaultStorageClass", "SeccompDefault", "TopologyManager",
		},
		lockedOn: []string{
			"APIListChunking", "APIPriorityAndFairness", "CSINodeExpandSecret", "CustomResourceValidationExpressions", "JobReadyPods",
			"KMSv2", "KMSv2KDF", "ReadWriteOncePod", "RemainingItemCount", "ServiceNodePortStaticSubrange",
		},
	},
	30: {
		removed: []string{
			"APISelfSubjectReview", "CSIMigrationAzureFile", "ExpandedDNSConfig", "ExperimentalHostUserNamespaceDefaulting",
			"IPTablesOwnershipCleanup", "KubeletPodResources", "KubeletPodResourcesGetAllocatable", "LegacyServiceAccountTokenTracking",
			"MinimizeIPTablesRestore", "ProxyTerminatingEndpoints", "RemoveSelfLink", "SecurityContextDeny",
		},
		lockedOn: []string{
			"AdmissionWebhookMatchConditions", "AggregatedDiscoveryEndpoint", "CloudDualStackNodeIPs", "ConsistentHTTPGetHandlers",
			"HPAContainerMetrics", "LegacyServiceAccountTokenCleanUp", "MinDomainsInPodTopologySpread", "NewVolumeManagerReconstruction",
			"PodHostIPs", "PodSchedulingReadiness", "StableLoadBalancerNodeSet", "ValidatingAdmissionPolicy",
			"ZeroLimitedNominalConcurrencyShares",
		},
	},
	31: {
		removed: []string{
			"APIPriorityAndFairness", "CSIMigrationRBD", "CSINodeExpandSecret", "ConsistentHTTPGetHandlers",
			"CustomResourceValidationExpressions", "DefaultHostNetworkHostPortsInPodTemplates", "InTreePluginAWSUnregister",
			"InTreePluginAzureDiskUnregister", "InTreePluginAzureFileUnregister", "InTreePluginGCEUnregister",
			"InTreePluginOpenStackUnregister", "InTreePluginRBDUnregister", "InTreePluginvSphereUnregister", "JobReadyPods",
			"ReadWriteOncePod", "ServiceNodePortStaticSubrange", "SkipReadOnlyValidationGCE",
		},
		lockedOn: []string{
			"AppArmor", "AppArmorFields", "DevicePluginCDIDevices", "DisableCloudProviders", "DisableKubeletCloudCredentialProviders",
			"ElasticIndexedJob", "JobPodFailurePolicy", "KubeProxyDrainingTerminatingNodes", "LogarithmicScaleDown",
			"PDBUnhealthyPodEvictionPolicy", "PersistentVolumeLastPhaseTransitionTime", "PodDisruptionConditions",
			"StatefulSetStartOrdinal",
		},
	},
	32: {
		removed: []string{
			"CloudDualStackNodeIPs", "DRAControlPlaneController", "HPAContainerMetrics", "KMSv2", "KMSv2KDF",
			"LegacyServiceAccountTokenCleanUp", "MinDomainsInPodTopologySpread", "NewVolumeManagerReconstruction",
			"NodeOutOfServiceVolumeDetach", "PodHostIPs", "ServerSideApply", "ServerSideFieldValidation", "StableLoadBalancerNodeSet",
			"ValidatingAdmissionPolicy", "ZeroLimitedNominalConcurrencyShares",
		},
		lockedOn: []string{
			"ComponentSLIs", "CronJobsScheduledAnnotation", "CustomResourceFieldSelectors", "LoadBalancerIPMode", "MemoryManager",
			"PodIndexLabel", "RetryGenerateName", "ServiceAccountTokenJTI", "ServiceAccountTokenNodeBindingValidation",
			"ServiceAccountTokenPodNodeInfo", "SizeMemoryBackedVolumes", "StatefulSetAutoDeletePVC", "StrictCostEnforcementForVAP",
			"StrictCostEnforcementForWebhooks", "StructuredAuthorizationConfiguration",
		},
		lockedOff: []string{"AllowServiceLBStatusOnNonLB"},
	},
	33: {
		removed: []string{
			"APIListChunking", "AdmissionWebhookMatchConditions", "AggregatedDiscoveryEndpoint", "AppArmor", "AppArmorFields",
			"CPUManager", "DisableCloudProviders", "DisableKubeletCloudCredentialProviders", "EfficientWatchResumption",
			"JobPodFailurePolicy", "KubeProxyDrainingTerminatingNodes", "PDBUnhealthyPodEvictionPolicy",
			"PersistentVolumeLastPhaseTransitionTime", "RemainingItemCount", "VolumeCapacityPriority", "WatchBookmark",
		},
		lockedOn: []string{
			"AnyVolumeDataSource", "BtreeWatchCache", "CPUManagerPolicyOptions", "CRDValidationRatcheting", "CSIMigrationPortworx",
			"HonorPVReclaimPolicy", "JobBackoffLimitPerIndex", "JobSuccessPolicy", "MatchLabelKeysInPodAffinity", "NFTablesProxyMode",
			"NodeInclusionPolicyInPodTopologySpread", "RecursiveReadOnlyMounts", "ServiceAccountTokenNodeBinding",
			"ServiceTrafficDistribution", "SidecarContainers", "TopologyAwareHints",
		},
		lockedOff: []string{"WatchFromStorageWithoutResourceVersion"},
	},
	34: {
		removed: []string{
			"DevicePluginCDIDevices", "ElasticIndexedJob", "LegacySidecarContainers", "PodDisruptionConditions",
			"StatefulSetStartOrdinal",
		},
		lockedOn: []string{
			"APIServerTracing", "AnonymousAuthConfigurableEndpoints", "AuthorizeNodeWithSelectors", "AuthorizeWithSelectors",
			"ConsistentListFromCache", "JobPodReplacementPolicy", "KubeletCgroupDriverFromCRI", "KubeletTracing",
			"MultiCIDRServiceAllocator", "NodeSwap", "OrderedNamespaceDeletion", "PodLifecycleSleepAction",
			"PodLifecycleSleepActionAllowZero", "ProbeHostPodSecurityStandards", "RecoverVolumeExpansionFailure",
			"RelaxedDNSSearchValidation", "RelaxedEnvironmentVariableValidation", "ResilientWatchCacheInitialization",
			"SchedulerQueueingHints", "SeparateTaintEvictionController", "StreamingCollectionEncodingToJSON",
			"StreamingCollectionEncodingToProtobuf", "StructuredAuthenticationConfiguration", "WinDSR", "WinOverlay",
		},
	},
	35: {
		removed: []string{
			"AllowServiceLBStatusOnNonLB", "ComponentSLIs", "CronJobsScheduledAnnotation", "LoadBalancerIPMode", "PodIndexLabel",
			"ProbeHostPodSecurityStandards", "SizeMemoryBackedVolumes", "StatefulSetAutoDeletePVC", "StrictCostEnforcementForVAP",
			"StrictCostEnforcementForWebhooks", "UserNamespacesPodSecurityStandards",
		},
		lockedOn: []string{
			"AggregatedDiscoveryRemoveBetaType", "DisableAllocatorDualWrite", "DynamicResourceAllocation", "ExecProbeTimeout",
			"ImageMaximumGCAge", "InPlacePodVerticalScaling", "JobManagedBy", "PodObservedGenerationTracking",
			"PreferSameTrafficDistribution", "SupplementalGroupsPolicy", "SystemdWatchdog",
		},
		lockedOff: []string{"AllowOverwriteTerminationGracePeriodSeconds"},
	},
	36: {
		removed: []string{
			"CSIMigrationPortworx", "HonorPVReclaimPolicy", "InPlacePodVerticalScalingAllocatedStatus", "InTreePluginPortworxUnregister",
			"MemoryManager", "ServiceTrafficDistribution", "StructuredAuthorizationConfiguration", "TopologyAwareHints",
			"WatchFromStorageWithoutResourceVersion",
		},
		lockedOn: []string{
			"CSIServiceAccountTokenSecrets", "DRAAdminAccess", "DeclarativeValidation", "DisableNodeKubeProxyVersion",
			"ExternalServiceAccountTokenSigner", "ImageVolume", "KubeletFineGrainedAuthz", "KubeletPSI",
			"KubeletPodResourcesDynamicResources", "KubeletPodResourcesGet", "MutableCSINodeAllocatableCount", "NodeLogQuery",
			"ProcMountType", "SELinuxChangePolicy", "SELinuxMountReadWriteOncePod", "TopologyManagerPolicyOptions",
			"UserNamespacesSupport", "VolumeAttributesClass",
		},
		lockedOff: []string{"GitRepoVolumeDriver", "SeparateCacheWatchRPC"},
	},
	37: {
		removed: []string{
			"APIServerTracing", "AnonymousAuthConfigurableEndpoints", "AnyVolumeDataSource", "AuthorizeNodeWithSelectors",
			"AuthorizeWithSelectors", "BtreeWatchCache", "ConsistentListFromCache", "GangScheduling", "JobBackoffLimitPerIndex",
			"JobPodReplacementPolicy", "JobSuccessPolicy", "LogarithmicScaleDown", "OrderedNamespaceDeletion",
			"PodLifecycleSleepAction", "PodLifecycleSleepActionAllowZero", "PreventStaticPodAPIReferences",
			"RelaxedDNSSearchValidation", "ResilientWatchCacheInitialization", "RetryGenerateName", "SchedulerQueueingHints",
			"SidecarContainers", "StreamingCollectionEncodingToJSON", "StreamingCollectionEncodingToProtobuf",
			"StructuredAuthenticationConfiguration", "WorkloadAwarePreemption",
		},
		lockedOn: []string{
			"DRAExtendedResource", "DRAPrioritizedList", "DRAResourceClaimDeviceStatus", "DisableCPUQuotaWithExclusiveCPUs",
			"HPAConfigurableTolerance", "HostnameOverride", "InPlacePodVerticalScalingInitContainers", "NodeDeclaredFeatures",
			"PLEGOnDemandRelist", "PodReadyToStartContainersCondition", "RelaxedServiceNameValidation",
			"WatchCacheInitializationPostStartHook",
		},
		lockedOff: []string{"DeclarativeValidationTakeover"},
	},
}
