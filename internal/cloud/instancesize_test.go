package cloud

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kops-safe-upgrade/kops-safe-upgrade/internal/model"
)

func TestAnInstanceTypesSizeCountsOnlyNVIDIAsGPUs(t *testing.T) {
	fleet, _ := fleetAnswering(t, map[string]string{"DescribeInstanceTypes": `<item>
		<vCpuInfo><defaultVCpus>48</defaultVCpus></vCpuInfo><memoryInfo><sizeInMiB>196608</sizeInMiB></memoryInfo>
		<gpuInfo><gpus>
			<item><manufacturer>NVIDIA</manufacturer><count>4</count></item>
			<item><manufacturer>AMD</manufacturer><count>1</count></item>
		</gpus></gpuInfo></item>`})

	size, err := Inspector{fleet: fleet}.InstanceSize(t.Context(), "g5.12xlarge")

	require.NoError(t, err)
	gpus := size[model.GPU]
	require.Equal(t, []string{"48", "192Gi", "4"}, []string{size.Cpu().String(), size.Memory().String(), gpus.String()})
}
