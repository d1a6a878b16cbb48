{
  global: wp_*; emulator_*;
  local: *;
};
