<?xml version="1.0" encoding="utf-8"?>
<testsuites name="one: NPU run">
<testsuite name="npumatrix" tests="0" failures="0" errors="0">
<properties><property name="device" value="npu"/><property name="npumatrix" value="{&quot;column&quot;:{&quot;device&quot;:&quot;npu&quot;,&quot;isolation&quot;:&quot;venv&quot;},&quot;suites&quot;:{&quot;main&quot;:{&quot;envs&quot;:[&quot;one&quot;],&quot;apis&quot;:[&quot;math.sqrt&quot;,&quot;math.floor&quot;,&quot;math.cos&quot;],&quot;observe&quot;:true}},&quot;missing&quot;:{},&quot;problems&quot;:[],&quot;wanted_apis&quot;:[]}"/></properties>
</testsuite>
<testsuite name="one test_a.py" package="main" file="test_a.py" tests="3" failures="1" errors="0" skipped="0">
<testcase classname="test_a" name="test_sqrt" time="0.001"><system-out>npumatrix {"calls":{"math.sqrt":{"direct":true}}}</system-out></testcase>
<testcase classname="test_a" name="test_floor" time="0.001"><failure type="failed" message="assert 1 == 2">assert 1 == 2

test_a.py:5: in test_floor
    def test_floor(): assert math.floor(1.5) == 2
E   assert 1 == 2
E    +  where 1 = &lt;built-in function floor&gt;(1.5)
E    +    where &lt;built-in function floor&gt; = math.floor</failure><system-out>npumatrix {"calls":{"math.floor":{"direct":true}}}</system-out></testcase>
<testcase classname="test_a" name="test_cos" time="0.000"><flakyFailure type="passed" message="passed on attempt 2, after: assert (1.0 == 1 and not [2.0])">passed on attempt 2, after: assert (1.0 == 1 and not [2.0])

test_a.py:6: in test_cos
    def test_cos(): assert math.cos(0) == 1 and not seen
E   assert (1.0 == 1 and not [2.0])
E    +  where 1.0 = &lt;built-in function cos&gt;(0)
E    +    where &lt;built-in function cos&gt; = math.cos</flakyFailure><system-out>npumatrix {"calls":{"math.cos":{"direct":true}}}</system-out></testcase>
</testsuite>
</testsuites>
