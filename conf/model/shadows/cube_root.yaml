_target_: qtorch.studies.shadows.cube_root.CubeRootShadow
modulus: ${facts.modulus}
