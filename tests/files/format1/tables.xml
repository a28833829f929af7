<?xml version="1.0" encoding="UTF-8"?>
<BIF VERSION="0.3">
<NETWORK>
    <NAME>pump</NAME>
    <PROPERTY>pgm_engine = description=A worn pump</PROPERTY>
  <VARIABLE TYPE="nature">
    <NAME>wear</NAME>
    <OUTCOME>low</OUTCOME>
    <OUTCOME>high</OUTCOME>
    <PROPERTY>pgm_engine = hidden=true&amp;prior=3.0&amp;description=how worn it is</PROPERTY>
  </VARIABLE>
  <VARIABLE TYPE="nature">
    <NAME>noise</NAME>
    <OUTCOME>yes</OUTCOME>
    <OUTCOME>no</OUTCOME>
    <PROPERTY>pgm_engine = fixed=true</PROPERTY>
  </VARIABLE>
  <VARIABLE TYPE="nature">
    <NAME>smell</NAME>
    <OUTCOME>yes</OUTCOME>
    <OUTCOME>no</OUTCOME>
  </VARIABLE>
  <VARIABLE TYPE="nature">
    <NAME>smoke</NAME>
    <OUTCOME>yes</OUTCOME>
    <OUTCOME>no</OUTCOME>
    <PROPERTY>pgm_engine = same_as=smell</PROPERTY>
  </VARIABLE>
  <DEFINITION>
    <FOR>wear</FOR>
    <TABLE>
      0.7 0.3
    </TABLE>
  </DEFINITION>
  <DEFINITION>
    <FOR>noise</FOR>
    <GIVEN>wear</GIVEN>
    <TABLE>
      0.1 0.9
      0.8 0.2
    </TABLE>
  </DEFINITION>
  <DEFINITION>
    <FOR>smell</FOR>
    <GIVEN>wear</GIVEN>
    <TABLE>
      0.0 1.0
      0.4 0.6
    </TABLE>
  </DEFINITION>
  <DEFINITION>
    <FOR>smoke</FOR>
    <GIVEN>wear</GIVEN>
    <TABLE>
      0.0 1.0
      0.4 0.6
    </TABLE>
  </DEFINITION>
</NETWORK>
</BIF>
