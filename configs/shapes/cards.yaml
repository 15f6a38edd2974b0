# For `plan --card` and `--link`. The rates are nominal.
# memory: the GiB that torch reports, which is less than the name says, most of all where ECC takes a share.
# tflops: dense matrix products in 16 bits (summed in fp32) and in fp32. bandwidth: of the memory, in GB/s.
cards:
  t4: {memory: 14.5, precision: fp16, tflops: [65, 8], bandwidth: 320, link: pcie3}
  v100: {memory: 31.7, precision: fp16, tflops: [125, 16], bandwidth: 900, link: nvlink2}
  l4: {memory: 22.0, precision: bf16, tflops: [121, 30], bandwidth: 300, link: pcie4}
  a10: {memory: 22.0, precision: bf16, tflops: [125, 31], bandwidth: 600, link: pcie4}
  rtx3090: {memory: 23.6, precision: bf16, tflops: [71, 36], bandwidth: 936, link: pcie4}
  rtx4090: {memory: 23.5, precision: bf16, tflops: [165, 83], bandwidth: 1008, link: pcie4}
  l40s: {memory: 44.4, precision: bf16, tflops: [362, 92], bandwidth: 864, link: pcie4}
  a100-40gb: {memory: 39.4, precision: bf16, tflops: [312, 19], bandwidth: 1555, link: nvlink3}
  a100: {memory: 79.1, precision: bf16, tflops: [312, 19], bandwidth: 2039, link: nvlink3}
  h100: {memory: 79.1, precision: bf16, tflops: [989, 67], bandwidth: 3350, link: nvlink4}
  h200: {memory: 139.7, precision: bf16, tflops: [989, 67], bandwidth: 4800, link: nvlink4}
# The GB/s that an all-reduce is assumed to reach between two GPUs. The last two are between machines.
links: {pcie3: 8, pcie4: 16, pcie5: 32, nvlink2: 110, nvlink3: 220, nvlink4: 360, ethernet: 1.1, infiniband: 20}
