"""The C extension. Everything else is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

GPU_KERNELS = "fastvision/image/gpu/kernels"  # which are also compiled as loops

setup(
    ext_modules=[
        Extension(
            "fastvision.image._native",
            sources=sorted(glob("csrc/*.c")),
            depends=sorted(glob("csrc/*.h") + glob(f"{GPU_KERNELS}/*.h")),
            include_dirs=[GPU_KERNELS],
            define_macros=[("Py_LIMITED_API", "0x030B0000")],
            extra_compile_args=[
                "-std=c11",
                "-O3",
                "-ffp-contract=off",
                "-fno-strict-aliasing",
                "-fvisibility=hidden",
                "-Wall",
                "-Wextra",
            ],
            libraries=["m"],
            py_limited_api=True,
        )
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
