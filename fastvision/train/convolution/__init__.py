"""3x3 convolutions on the CPU by Winograd's F(2x2, 3x3), which takes 16 multiplications where torch takes 36.

Larger tiles would save more. This one rounds no worse than a direct sum, and an output reads only its own 3x3 pixels.
"""
