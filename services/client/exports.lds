{
  global: wp_*;
  local: *;
};
