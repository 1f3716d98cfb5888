# Copy it into .gitlab-ci.yml. It takes the jobs in quantize/, and ptq's source from the submodule
# third_party/ptq. A merge request then lists each job that missed or broke, with the reason.
quantize:
  image: debian:12
  variables:
    GIT_SUBMODULE_STRATEGY: recursive
  cache:
    key: ptq
    paths: [.ptq-cache]
    when: always
  script:
    - third_party/ptq/scripts/setup
    - cmake -S third_party/ptq -B third_party/ptq/build
    - cmake --build third_party/ptq/build --parallel "$(nproc)" --target quantize
    - >-
      third_party/ptq/build/quantize run quantize/
      --cache .ptq-cache --junit out/junit.xml --markdown out/summary.md
  artifacts:
    when: always
    expose_as: Quantization
    paths: [out/]
    reports:
      junit: out/junit.xml
